"""Slots, redirects, and commands that span them."""

from support import eventually
from support.servers import Cluster, slot
from support.wire import NIL, OK, bulk, decode


def test_multi_key_commands_span_slots(cluster, start):
    client = start(cluster).client()
    values = {f"k{number}": b"%d" % number for number in range(300)}
    assert client.mset(values)
    assert all(server.client.dbsize() > 50 for server in cluster.servers)
    keys = [*values, "missing", "k7"]
    assert client.mget(keys) == [values.get(key) for key in keys]
    assert client.exists(*keys) == client.touch(*keys) == 301
    assert client.delete(*keys[:100], "missing") == 100
    assert client.unlink(*keys) == 200


def test_keys_of_one_slot_travel_together(cluster, start):
    client = start(cluster).client()
    assert client.mget([f"{{u}}{number}" for number in range(50)]) == [None] * 50
    assert (cluster.calls("mget"), cluster.calls("get")) == (1, 0)


def test_what_cannot_be_split_is_refused_whole(cluster, start):
    wire = start(cluster).wire()
    for command in ("MSETNX a 1 b 2", "RENAME a b", "SUNIONSTORE a b", "EVAL return 2 a b"):
        assert wire.call(command).startswith(b"-CROSSSLOT")
    assert wire.call("MSET a 1 b") == b"-ERR wrong number of arguments for 'mset' command\r\n"
    assert wire.call("DBSIZE") == b":0\r\n"


def test_moved_is_followed_in_order_with_few_refreshes(cluster, start):
    sidecar = start(cluster)
    wire = sidecar.wire()
    assert wire.call("SET n 0") == OK
    cluster.move(slot("n"), cluster.other_than(cluster.owner("n")))
    before = cluster.calls("cluster|slots")
    for _ in range(10):
        wire.send(*["INCR n"] * 100)
    assert [decode(wire.read()) for _ in range(1000)] == list(range(1, 1001))
    assert cluster.calls("cluster|slots") - before <= 5


def test_ask_is_followed_and_leaves_the_slot_map_alone(cluster, start):
    sidecar = start(cluster)
    wire = sidecar.wire()
    assert wire.call("MSET {m}moved 1 {m}stays 2 elsewhere 3") == OK
    target = cluster.other_than(cluster.owner("m"))
    cluster.begin_move(slot("m"), target)
    try:
        cluster.move_keys(["{m}moved"], target)
        replies = wire.pipeline("GET {m}moved", "GET {m}stays", "SET {m}new 4", "GET {m}none")
        assert replies == [bulk(1), bulk(2), OK, NIL]
        assert decode(wire.call("MGET {m}moved {m}stays elsewhere")) == [b"1", b"2", b"3"]
        assert wire.pipeline("MULTI", "INCR {m}new", "EXEC")[2] == b"*1\r\n:5\r\n"
        assert sidecar.metric("upstream_redirects_total", kind="moved") == 0
    finally:
        cluster.finish_move(slot("m"), target)


def test_an_atomic_command_waits_out_a_migration_and_nothing_passes_it(cluster, start):
    sidecar = start(cluster)
    wire = sidecar.wire()
    wire.pipeline("MSET {t}a 1 {t}b 1")
    target = cluster.other_than(cluster.owner("t"))
    cluster.begin_move(slot("t"), target)
    try:
        cluster.move_keys(["{t}a"], target)
        wire.send("MSET {t}a 2 {t}b 2", "GET {t}b")
        eventually(lambda: "tryagain" in sidecar.http("/metrics"))
    finally:
        cluster.finish_move(slot("t"), target)
    assert [wire.read(), wire.read()] == [OK, bulk(2)]


def test_a_cached_key_follows_its_slot(cluster, start):
    sidecar = start(cluster)
    client = sidecar.client()
    client.set("k", "old")
    sidecar.warm(client, "GET", "k")
    cluster.move(slot("k"), cluster.other_than(cluster.owner("k")))
    cluster.direct("k").set("k", "new")
    assert client.get("k") == b"new"
    sidecar.warm(client, "GET", "k")


def test_slots_that_are_assigned_after_the_start_are_found(start, keep):
    forming = keep(Cluster(slots=8000))
    wire = start(forming).wire()
    assert slot("foo") > 8000
    assert wire.call("SET foo 1").startswith(b"-CLUSTERDOWN")
    forming.servers[2].run("CLUSTER", "ADDSLOTSRANGE", 8000, 16383)
    eventually(lambda: wire.call("SET foo 1") == OK)


def test_a_node_that_knows_no_owner_for_a_slot_is_not_believed(start, keep):
    cluster = keep(Cluster())
    sidecar = start(cluster)
    wire, owner = sidecar.wire(), cluster.owner("foo")
    assert wire.call("SET foo 1") == OK
    # Its gossip would correct the others, so the owner is kept quiet while they are asked.
    owner.freeze()
    for server in cluster.servers:
        if server is not owner:
            server.run("CLUSTER", "DELSLOTS", slot("foo"))
            server.run("CONFIG", "RESETSTAT")
    others = [server.client for server in cluster.servers if server is not owner]
    eventually(lambda: any("cmdstat_cluster|slots" in each.info("commandstats") for each in others))
    wire.send("GET foo")
    owner.thaw()
    assert wire.read() == bulk(1)


def test_a_read_does_not_run_ahead_of_a_redirected_one_in_its_slot(cluster, start):
    wire, target = start(cluster).wire(), cluster.other_than(cluster.owner("k"))
    source = cluster.owner("k")
    wire.call("MSET {k}flag 1 {k}data 1")
    cluster.begin_move(slot("k"), target)
    cluster.move_keys(["{k}flag"], target)
    target.freeze()
    try:
        wire.send("GET {k}flag", "GET {k}data")
        eventually(lambda: "errorstat_ASK" in source.client.info("errorstats"))
        source.client.set("{k}data", 2)
    finally:
        target.thaw()
        cluster.finish_move(slot("k"), target)
    assert [wire.read(), wire.read()] == [bulk(1), bulk(2)]
