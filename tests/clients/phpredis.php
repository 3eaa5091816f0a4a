<?php
// php phpredis.php PORT
function same($found, $expected) {
    if ($found !== $expected) {
        throw new Exception(var_export([$found, $expected], true));
    }
}

$redis = new Redis();
$redis->pconnect("127.0.0.1", (int) $argv[1]);
same($redis->mset(["a" => "1", "b" => "2", "c" => "3"]), true);
same($redis->mget(["a", "b", "none"]), ["1", "2", false]);
same($redis->setex("session", 600, "data"), true);
same($redis->watch("n"), true);
same($redis->multi()->incr("n")->get("n")->exec(), [1, "1"]);
same($redis->pipeline()->rPush("jobs", "job")->get("c")->exec(), [1, "3"]);
same($redis->blPop(["jobs"], 1), ["jobs", "job"]);
same($redis->eval("return redis.call('GET', KEYS[1])", ["b"], 1), "2");
$redis->setOption(Redis::OPT_SCAN, Redis::SCAN_RETRY);
for ($cursor = null, $keys = []; $found = $redis->scan($cursor);) {
    $keys = array_merge($keys, $found);
}
sort($keys);
same($keys, ["a", "b", "c", "n", "session"]);
echo "done\n";
