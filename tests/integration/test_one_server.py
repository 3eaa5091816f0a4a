"""A Cluster looks like one server."""

import pytest
import redis

from support.wire import decode

VALUES = {f"k{number}".encode(): 1 for number in range(500)}


def test_keyspace_commands_cover_every_primary(cluster, start):
    client = start(cluster).client()
    assert client.randomkey() is None
    client.mset(VALUES)
    assert sorted(client.scan_iter(count=20)) == sorted(client.keys()) == sorted(VALUES)
    assert len(list(client.scan_iter("k4?", _type="string"))) == 10
    assert client.dbsize() == client.info("keyspace")["db0"]["keys"] == 500
    assert len({cluster.owner(client.randomkey()) for _ in range(100)}) == 3
    assert client.pipeline().flushdb().dbsize().execute() == [True, 0]
    client.mset(VALUES)
    client.flushall()
    assert [server.client.dbsize() for server in cluster.servers] == [0, 0, 0]


def test_scripts_are_loaded_everywhere_and_reloaded_after_a_flush(cluster, start):
    client = start(cluster).client()
    sha = client.script_load("return KEYS[1]")
    assert [client.evalsha(sha, 1, key) for key in "abcd"] == [b"a", b"b", b"c", b"d"]
    assert client.script_exists(sha, "f" * 40) == [True, False]
    cluster.direct("a").script_flush()
    assert client.script_exists(sha) == [False]
    with pytest.raises(redis.exceptions.NoScriptError):
        client.evalsha(sha, 1, "a")
    assert client.register_script("return KEYS[1]")(keys=["a"]) == b"a"


def test_functions_are_loaded_everywhere(cluster, start):
    client = start(cluster).client()
    library = "#!lua name=lib\nredis.register_function('first', function(keys) return keys[1] end)"
    client.function_load(library, replace=True)
    assert [client.fcall("first", 1, key) for key in "abcd"] == [b"a", b"b", b"c", b"d"]
    assert len(client.function_list()) == 1
    client.function_delete("lib")
    assert cluster.on_each("FUNCTION", "LIST") == [[], [], []]


def test_a_busy_script_can_be_killed_wherever_it_runs(upstream, start):
    sidecar = start(upstream)
    runner, operator = sidecar.wire(), sidecar.wire()
    upstream.on_each("CONFIG", "SET", "busy-reply-threshold", 50)
    assert operator.call("SCRIPT KILL").startswith(b"-NOTBUSY")
    runner.send(["EVAL", "while true do end", 1, "a"])
    while (reply := operator.call("SCRIPT KILL")).startswith(b"-NOTBUSY"):
        pass
    assert reply == b"+OK\r\n"
    assert b"killed" in runner.read()
    upstream.on_each("CONFIG", "SET", "busy-reply-threshold", 5000)


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_cluster_mode_client_sees_one_node_at_the_address_it_dialled(cluster, start, protocol):
    sidecar = start(cluster)
    with redis.RedisCluster("127.0.0.1", sidecar.port, protocol=protocol) as client:
        assert [(node.host, node.port) for node in client.get_nodes()] == [
            ("127.0.0.1", sidecar.port)
        ]
        client.mset_nonatomic(VALUES)
        assert client.dbsize() == len(list(client.scan_iter())) == 500
        assert client.cluster_nodes()[f"127.0.0.1:{sidecar.port}"]["slots"] == [["0", "16383"]]
        assert client.cluster_info()["cluster_known_nodes"] == "1"
        assert len(client.cluster_shards()) == 1
    wire = sidecar.wire()
    assert decode(wire.call("CLUSTER KEYSLOT foo")) == 12182
    assert b"cannot go through a proxy" in wire.call("CLUSTER FLUSHSLOTS")
