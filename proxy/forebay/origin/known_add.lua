-- Appends the digests in ARGV[2] to the filter KEYS[1]. If that is gone, they go behind ARGV[1], the
-- header of an incomplete one, so that what is left can never pass for an empty filter.
redis.call('SET', KEYS[1], ARGV[1], 'NX')
return redis.call('APPEND', KEYS[1], ARGV[2])
