"""Local copies keep a rule's hot keys served through an outage, for that long and no longer."""

import time

import pytest

from support import eventually
from support.servers import Cluster, Standalone
from support.wire import NIL, OK, Wire, bulk, decode

RULE = '[[rule]]\nprefix = "p:"\nstale_if_error = "1m"\n'
READS = ("GET p:k", "MGET p:k p:k", "HGET p:h a")
REPLIES = [bulk("v"), b"*2\r\n" + bulk("v") * 2, bulk("f")]


def warmed(sidecar):
    client, wire = sidecar.client(protocol=2), sidecar.wire()
    assert sidecar.client().ping()
    wire.pipeline("SET p:k v", "HSET p:h a f", "SET plain v")
    for read in (*READS, "GET plain"):
        sidecar.warm(client, *read.split())
    return wire


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_hot_keys_are_served_through_an_outage(start, keep, outage):
    upstream = keep(Standalone())
    sidecar = start(upstream, 'timeout = "1m"\n' + RULE)
    wire = warmed(sidecar)
    getattr(upstream.server, outage)()
    while sidecar.metric("stale_hits_total") < 30:
        assert [wire.call(read) for read in READS] == REPLIES
    assert sidecar.client().get("p:k") == b"v"  # a new connection, which says HELLO first
    if outage == "kill":
        for command in ("GET plain", "GET p:cold", "MGET p:k p:cold", "EVAL return 0"):
            assert wire.call(command).startswith(b"-ERR forebay:")
        assert wire.call("GET p:k") == bulk("v")
        upstream.server.start()
    else:
        upstream.server.thaw()
        upstream.server.client.delete("p:k")
    eventually(lambda: wire.call("GET p:k") == NIL)


def test_they_are_served_for_that_long_and_no_longer(start, keep):
    upstream = keep(Standalone())
    wire = warmed(start(upstream, RULE.replace("1m", "3s")))
    upstream.server.kill()
    killed, served = time.monotonic(), 0.0
    while (asked := time.monotonic()) and (reply := wire.call("GET p:k")) == bulk("v"):
        served = asked - killed
    assert reply.startswith(b"-ERR forebay:")
    assert served <= 3.5  # max_staleness, and then stale_if_error
    assert time.monotonic() - killed >= 2


@pytest.mark.parametrize("write", ["DEL p:k", "FLUSHALL", "EVAL redis.call('DEL','p:k') 0"])
def test_what_was_deleted_is_not_served(start, keep, write):
    upstream = keep(Standalone())
    wire = warmed(start(upstream, RULE))
    wire.call(write)
    upstream.server.kill()
    assert wire.call("GET p:k").startswith(b"-ERR forebay:")


def test_without_it_an_outage_gives_errors(start, keep):
    upstream = keep(Standalone())
    wire = warmed(start(upstream, RULE.replace("1m", "0s")))
    upstream.server.kill()
    eventually(lambda: wire.call("GET p:k").startswith(b"-ERR forebay:"), seconds=5)


def test_a_cluster_that_is_down_counts_as_an_outage(start, keep):
    cluster = keep(Cluster(node_timeout=500))
    cluster.on_each("CONFIG", "SET", "cluster-require-full-coverage", "yes")
    sidecar = start(cluster, RULE)
    wire, keys = sidecar.wire(), [f"p:{number}" for number in range(10)]
    assert wire.pipeline(*(f"SET {key} v" for key in keys)) == [OK] * 10
    for key in keys:
        sidecar.warm(sidecar.client(), "MGET", key)
    victim = cluster.other_than(cluster.owner("k"))
    victim.kill()
    eventually(lambda: wire.call("GET k").startswith(b"-CLUSTERDOWN"))
    time.sleep(0.5)
    assert wire.pipeline(*(f"GET {key}" for key in keys)) == [bulk("v")] * 10
    assert decode(wire.call(["MGET", *keys])) == [b"v"] * 10


def test_scripts_before_and_during_an_outage_do_not_end_it(start, keep):
    upstream = keep(Standalone("--busy-reply-threshold", "10"))
    sidecar = start(upstream, RULE + 'max_staleness = "1h"')
    wire, runaway = warmed(sidecar), Wire(upstream.server.port)
    pings = upstream.calls("ping")
    wire.call("EVAL return 0")
    eventually(lambda: upstream.calls("ping") > pings)
    runaway.send(["EVAL", "while true do end", 0])
    eventually(lambda: wire.call("PING").startswith(b"-BUSY"))
    assert wire.call("EVAL return 0").startswith(b"-BUSY")
    upstream.server.kill()
    runaway.close()
    assert wire.call("GET p:k") == bulk("v")


def test_a_password_that_was_revoked_before_an_outage_is_not_let_back_in(start, keep):
    upstream = keep(Standalone())
    server = upstream.server
    server.run("ACL", "SETUSER", "app", "on", ">old", "~*", "+@all")
    sidecar = start(upstream, 'timeout = "1m"\n' + RULE)
    insider, wire = sidecar.wire(), sidecar.wire()
    assert insider.pipeline("AUTH app old", "SET secret 1") == [OK, OK]
    server.run("ACL", "SETUSER", "app", "resetpass", ">new")
    reader = warmed(sidecar)
    server.freeze()
    eventually(lambda: reader.call("GET p:k") and sidecar.metric("stale_hits_total"))
    assert wire.call("AUTH app old") == OK
    wire.send("GETSET secret 2")
    server.thaw()
    assert bulk(1) not in wire.read_to_end()
    assert server.client.get("secret") == b"1"
