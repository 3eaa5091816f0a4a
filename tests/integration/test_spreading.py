"""Hot reads that the local cache cannot hold go to replicas, or to copies on other primaries."""

import time

import pytest

from support import eventually
from support.relay import Relay
from support.servers import Cluster, Server, Standalone
from support.wire import OK, bulk

RULE = '[cache]\nmax_memory = "0"\n[[rule]]\nprefix = "p:"\nmax_staleness = "400ms"\n'


def gets(server):
    return server.client.info("commandstats").get("cmdstat_get", {"calls": 0})["calls"]


def spreading(sidecar, event):
    wire = sidecar.wire()

    def spreads():
        before = sidecar.metric("origin_events_total", event=event)
        wire.pipeline(*["GET p:k"] * 30)
        return sidecar.metric("origin_events_total", event=event) > before

    eventually(spreads)
    return wire


def test_a_spread_keys_reads_fall_about_evenly_on_the_primaries(cluster, start):
    cluster.direct("p:k").set("p:k", "old")
    fleet = [start(cluster, RULE.replace("400ms", "1s") + "spread_copies = true") for _ in range(3)]
    wires = [spreading(sidecar, "copy_read") for sidecar in fleet]
    cluster.on_each("CONFIG", "RESETSTAT")
    assert {wire.call("GET p:k") for wire in wires * 1000} == {bulk("old")}
    assert all(800 < gets(server) < 1400 for server in cluster.servers)
    for server in cluster.servers:
        assert all(
            server.client.pttl(key) <= 1000 for key in server.client.keys("forebay:spread:*")
        )
    replies = wires[0].pipeline(*["GET p:k"] * 20, "SET p:k new", *["GET p:k"] * 20)
    assert replies == [bulk("old")] * 20 + [OK] + [bulk("new")] * 20
    assert {wires[0].call("GET p:k") for _ in range(50)} == {bulk("new")}
    time.sleep(1)
    assert {wire.call("GET p:k") for wire in wires * 50} == {bulk("new")}


@pytest.mark.slow
def test_a_clusters_replicas_take_reads(start, keep):
    cluster = keep(Cluster(replicas=True))
    cluster.direct("p:k").set("p:k", 1)
    wire = spreading(start(cluster, RULE + "read_replicas = true"), "replica_read")
    assert {wire.call("GET p:k") for _ in range(200)} == {bulk(1)}
    assert gets(cluster.replicas[cluster.owner("p:k")]) > 0


def test_a_replica_that_lags_is_skipped(start, keep):
    upstream = keep(Standalone())
    feed, primary = keep(Relay(upstream.server.port)), upstream.server.client
    replica = keep(Server("--replicaof", "127.0.0.1", str(feed.port)))
    eventually(replica.is_synchronized)
    primary.set("p:k", "old")
    sidecar = start(upstream, 'timeout = "1h"\n' + RULE + "read_replicas = true")
    wire = spreading(sidecar, "replica_read")
    feed.hold()
    assert wire.call("SET p:k own") == OK
    assert {wire.call("GET p:k") for _ in range(50)} == {bulk("own")}
    primary.set("p:k", "direct")
    time.sleep(0.4)
    assert {wire.call("GET p:k") for _ in range(100)} == {bulk("direct")}
    feed.release()
    spreading(sidecar, "replica_read")
    replica.freeze()
    assert wire.pipeline(*["GET p:k"] * 20) == [bulk("direct")] * 20
