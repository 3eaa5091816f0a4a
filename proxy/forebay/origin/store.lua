-- Ends a load of KEYS[1]. Any write through Forebay has taken the token out of its companion,
-- KEYS[2], and a direct write has changed the key; then the load counts for nothing.
-- ARGV: the token; what the key held ("" or its expiry and SHA-1); the outcome ("value", "absent"
-- or "failed"); for how many ms; the grace in ms, or 0 for no copy; the value.
if redis.call('HGET', KEYS[2], 'holder') ~= ARGV[1] then return 0 end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local value, expiry = redis.call('GET', KEYS[1]), tonumber(string.match(ARGV[2], '^%d+'))
local changed = expiry and now < expiry
if value then changed = redis.call('PEXPIRETIME', KEYS[1]) .. ' ' .. redis.sha1hex(value) ~= ARGV[2] end
local ends = now + ARGV[4]
if changed then
  redis.call('HDEL', KEYS[2], 'holder', 'ends')
  return 0
elseif ARGV[3] == 'failed' then
  redis.call('HSET', KEYS[2], 'holder', 'failed', 'ends', ends)
  return 1
end
redis.call('UNLINK', KEYS[1], KEYS[2])
if ARGV[3] == 'absent' then
  redis.call('HSET', KEYS[2], 'holder', 'absent', 'ends', ends)
  redis.call('PEXPIREAT', KEYS[2], ends)
  return 1
end
redis.call('SET', KEYS[1], ARGV[6], 'PXAT', ends)
if ARGV[5] ~= '0' then
  redis.call('HSET', KEYS[2], 'expiry', ends, 'value', ARGV[6])
  redis.call('PEXPIREAT', KEYS[2], ends + ARGV[5])
end
return 1
