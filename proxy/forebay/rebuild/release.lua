-- Ends the lease in the companion KEYS[1], if the token ARGV[1] still holds it.
if redis.call('HGET', KEYS[1], 'holder') ~= ARGV[1] then return 0 end
return redis.call('HDEL', KEYS[1], 'holder', 'ends')
