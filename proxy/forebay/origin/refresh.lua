-- Takes the lease of KEYS[1], whose companion is KEYS[2], if it expires within ARGV[3] ms.
-- ARGV[1] and ARGV[2] are the token and the lease in ms.
-- Returns what the key holds, as store.lua wants it; or the ms until it is worth asking again,
-- which is negative for a key that is gone or never expires.
local left = redis.call('PTTL', KEYS[1])
if left < 0 then return left end
if left > tonumber(ARGV[3]) then return left - ARGV[3] end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local holder, ends = unpack(redis.call('HMGET', KEYS[2], 'holder', 'ends'))
if holder and holder ~= '' and now < tonumber(ends) then return math.min(ends - now, 250) end
local held = redis.call('PEXPIRETIME', KEYS[1]) .. ' ' .. redis.sha1hex(redis.call('GET', KEYS[1]))
redis.call('HSET', KEYS[2], 'holder', ARGV[1], 'ends', now + ARGV[2])
if redis.call('PTTL', KEYS[2]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[2], ARGV[2]) end
return held
