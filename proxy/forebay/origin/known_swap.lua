-- Puts the new filter KEYS[2], which must be ARGV[3] bytes long, in the place of KEYS[1]. That must
-- still have the header ARGV[1], and what it has gained beyond ARGV[2] bytes is carried over.
if redis.call('GETRANGE', KEYS[1], 0, #ARGV[1] - 1) ~= ARGV[1] then return 0 end
if redis.call('STRLEN', KEYS[2]) ~= tonumber(ARGV[3]) then return 0 end
redis.call('APPEND', KEYS[2], redis.call('GETRANGE', KEYS[1], ARGV[2], -1))
redis.call('RENAME', KEYS[2], KEYS[1])
redis.call('PERSIST', KEYS[1])
return 1
