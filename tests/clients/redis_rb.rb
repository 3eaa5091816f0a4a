# ruby redis_rb.rb PORT
require "redis"

def same(found, expected)
  raise "#{found.inspect} is not #{expected.inspect}" unless found == expected
end

redis, other = Array.new(2) { Redis.new(host: "127.0.0.1", port: Integer(ARGV[0]), id: "ruby") }
redis.mset("a", 1, "b", 2, "c", 3)
same redis.mget("a", "b", "none"), ["1", "2", nil]
same redis.pipelined { |each| each.set("d", 4, px: 60_000); each.get("d") }, %w[OK 4]
same redis.watch("n") { redis.multi { |each| each.incr("n"); each.get("n") } }, [1, "1"]
same redis.scan_each.to_a.sort, %w[a b c d n]
popping = Thread.new { other.blpop("jobs", timeout: 10) }
redis.rpush("jobs", "job")
same popping.value, %w[jobs job]
heard = nil
redis.subscribe("news") do |on|
  on.subscribe { other.publish("news", "hello") }
  on.message { |_, message| heard = message; redis.unsubscribe }
end
same [heard, redis.get("a")], %w[hello 1]
puts "done"
