-- Makes the companion (KEYS[2]) a grace copy of what KEYS[1] holds now, which ends any lease.
-- ARGV: the grace in ms; "1" if the key was just written, so that no older copy may stay.
local expiry = redis.call('PEXPIRETIME', KEYS[1])
if expiry == -2 and ARGV[2] ~= '1' then
  -- A key that is missing before its expiry was deleted.
  local time = redis.call('TIME')
  local old = tonumber(redis.call('HGET', KEYS[2], 'expiry'))
  if old and time[1] * 1000 + time[2] / 1000 < old then
    redis.call('HDEL', KEYS[2], 'expiry', 'value')
  end
  return 0
end
if expiry < 0 or expiry > 1e15 then
  redis.call('UNLINK', KEYS[2])
  return 0
end
local value = redis.call('GET', KEYS[1])
if ARGV[2] ~= '1' then
  -- Every sidecar finds the same keys hot; only the first need write.
  local old = redis.call('HMGET', KEYS[2], 'expiry', 'value')
  if tonumber(old[1]) == expiry and old[2] == value then return 1 end
end
redis.call('HSET', KEYS[2], 'expiry', expiry, 'value', value, 'holder', '')
redis.call('PEXPIREAT', KEYS[2], expiry + ARGV[1])
return 1
