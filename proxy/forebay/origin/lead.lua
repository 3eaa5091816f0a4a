-- Makes or keeps ARGV[1] the one follower, for ARGV[2] ms. KEYS[1] also holds the position, which
-- ARGV[3] replaces unless it is empty. Returns the position, or nil if another follower leads.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local leader, ends, position = unpack(redis.call('HMGET', KEYS[1], 'leader', 'ends', 'position'))
if leader and leader ~= ARGV[1] and now < tonumber(ends) then return false end
if ARGV[3] ~= '' then position = ARGV[3] end
redis.call('HSET', KEYS[1], 'leader', ARGV[1], 'ends', now + ARGV[2], 'position', position or '')
return position or ''
