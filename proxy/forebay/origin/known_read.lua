-- Returns the header of the filter KEYS[1] (ARGV[1] bytes), its length, its bytes from ARGV[2] to
-- ARGV[3], and whether KEYS[2] says that the change stream is being followed.
return {
  redis.call('GETRANGE', KEYS[1], 0, ARGV[1] - 1),
  redis.call('STRLEN', KEYS[1]),
  redis.call('GETRANGE', KEYS[1], ARGV[2], ARGV[3]),
  redis.call('EXISTS', KEYS[2]),
}
