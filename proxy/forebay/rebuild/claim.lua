-- Decides what a reader of the missing KEYS[1] gets. KEYS[2] is its companion.
-- ARGV: a token for the new lease, the lease in ms, the grace in ms; "1" to try again at once
-- where a loader has just failed and there is no copy; "1" to tell another sidecar's holder that
-- somebody waits for it.
-- Returns {value}, or {holder, ms left of the lease, grace copy}; holder is "" if Redis is full.
local value = redis.call('GET', KEYS[1])
if value then return {value} end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local holder, ends, expiry, copy, awaited =
  unpack(redis.call('HMGET', KEYS[2], 'holder', 'ends', 'expiry', 'value', 'awaited'))
-- A key that is missing before its expiry was deleted.
if copy and (now < tonumber(expiry) or now >= expiry + ARGV[3]) then
  redis.call('HDEL', KEYS[2], 'expiry', 'value')
  copy = false
end
if holder == 'failed' and ARGV[4] == '1' and not copy then holder = false end
if holder and holder ~= '' and now < tonumber(ends) then
  if ARGV[5] == '1' and not copy and awaited ~= holder then
    redis.pcall('HSET', KEYS[2], 'awaited', holder)
  end
  return {holder, ends - now, copy}
end
ends = now + ARGV[2]
if type(redis.pcall('HSET', KEYS[2], 'holder', ARGV[1], 'ends', ends)) == 'table' then
  return {'', 0, copy}
end
redis.call('PEXPIREAT', KEYS[2], copy and math.max(ends, expiry + ARGV[3]) or ends)
return {ARGV[1], ends - now, copy}
