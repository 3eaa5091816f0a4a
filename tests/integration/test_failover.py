"""Resharding, planned failover and crashes, under continuous load.

How soon service is back after a crash is measured by `python -m bench.failover`.
"""

import threading

import pytest

from support import eventually
from support.load import KEYS, Load
from support.relay import Relay
from support.servers import Cluster, Sentinel, Server, Standalone, slot
from support.wire import OK, bulk, decode

RULES = pytest.mark.parametrize("config", ["", '[[rule]]\nprefix = "{"'], ids=["no rule", "rule"])


def assert_hears_or_is_disconnected(subscriber, publisher):
    def settled():
        publisher.client.publish("c", "after")
        return subscriber.has_input()

    eventually(settled)
    try:
        assert decode(subscriber.read()) == [b"message", b"c", b"after"]
    except EOFError:
        assert subscriber.read_to_end() == b""


@RULES
def test_a_reshard_gives_no_error(cluster, start, config):
    with Load(start(cluster, config)) as load:
        for key in KEYS * 2:
            cluster.move(slot(key), cluster.other_than(cluster.owner(key)))
            load.go_round()
    assert (load.outcome.errors, load.outcome.faults) == ([], [])
    assert all(int(cluster.direct(key).get(key)) == sent for key, sent in load.sent.items())


def test_a_planned_cluster_failover_gives_no_error(start, keep):
    cluster = keep(Cluster(replicas=True))
    sidecar = start(cluster)
    subscriber, blocked, client = sidecar.wire(), sidecar.wire(), sidecar.client()
    subscriber.call("SUBSCRIBE c")
    blocked.send("BLPOP q 0")
    with Load(sidecar) as load:
        for primary in cluster.primaries():
            key = next(key for key in KEYS if cluster.owner(key) is primary)
            client.set(key, "old")
            sidecar.warm(client, "GET", key)
            cluster.fail_over(primary)
            cluster.direct(key).set(key, "new")
            assert client.get(key) == b"new"
            load.go_round()
    assert (load.outcome.errors, load.outcome.faults) == ([], [])
    assert all(int(cluster.direct(key).get(key)) == sent for key, sent in load.sent.items())
    client.rpush("q", "job")
    assert decode(blocked.read()) == [b"q", b"job"]
    assert_hears_or_is_disconnected(subscriber, cluster.primaries()[0])


def test_a_planned_sentinel_failover_gives_no_error(start, keep):
    sentinel = keep(Sentinel(down_after=5000))
    sidecar = start(sentinel)
    subscriber, blocked = sidecar.wire(), sidecar.wire()
    subscriber.call("SUBSCRIBE c")
    blocked.send("BLPOP q 0")
    # Sentinel promotes the replica while the old primary still takes writes, and drops those.
    with Load(sidecar, may_lose_writes=True) as load:
        sentinel.sentinel.run("SENTINEL", "FAILOVER", "cache")
        eventually(lambda: f":{sentinel.replica.port}" in sidecar.http("/metrics"))
        load.go_round()
    assert (load.outcome.errors, load.outcome.faults) == ([], [])
    sentinel.replica.client.rpush("q", "job")
    assert decode(blocked.read()) == [b"q", b"job"]
    assert_hears_or_is_disconnected(subscriber, sentinel.replica)


@pytest.mark.parametrize("kind", ["cluster", "sentinel"])
def test_service_is_back_after_a_primary_is_killed(kind, start, keep):
    upstream = keep(Cluster(replicas=True, node_timeout=1000) if kind == "cluster" else Sentinel())
    victim = upstream.servers[0]
    heir = upstream.replicas[victim] if kind == "cluster" else upstream.replica
    sidecar = start(upstream)
    subscriber = sidecar.wire()
    subscriber.call("SUBSCRIBE c")
    with Load(sidecar, may_lose_writes=True) as load:
        victim.kill()
        eventually(heir.is_primary, 60)
        load.go_round()
    assert load.outcome.faults == []
    assert load.outcome.errors
    assert_hears_or_is_disconnected(subscriber, heir)


def test_a_failover_is_found_though_the_old_primary_never_redirects(start, keep):
    cluster = keep(Cluster(replicas=True))
    wire = start(cluster).wire()
    assert wire.call("SET k 1") == OK
    old = cluster.owner("k")
    cluster.fail_over(old)
    old.kill()
    eventually(lambda: wire.call("SET k 2") == OK)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cluster", "sentinel"])
def test_a_read_at_a_frozen_primary_moves_on_to_its_successor(kind, start, keep):
    upstream = keep(
        Cluster(replicas=True, node_timeout=2000) if kind == "cluster" else Sentinel(2000)
    )
    wire = start(upstream, 'timeout = "10m"').wire()
    assert wire.pipeline("SET k 1", "WAIT 1 20000") == [OK, b":1\r\n"]
    upstream.owner("k").freeze()
    assert wire.call("GET k") == bulk(1)


def test_a_node_that_comes_back_at_another_address_is_found(start, keep):
    cluster = keep(Cluster(node_timeout=1000))
    mover = cluster.servers[2]
    key = next(key for key in KEYS if cluster.owner(key) is mover)
    sidecar = start(cluster)
    wire = sidecar.wire()
    assert wire.call(f"SET {key} 1") == OK
    old_port = mover.port
    mover.kill()
    mover.move_to_another_port()
    eventually(lambda: wire.call(f"SET {key} 2") == OK)
    eventually(lambda: f":{old_port}" not in sidecar.http("/metrics"))


def test_a_frozen_node_gives_its_keys_an_error_while_the_others_serve(start, keep):
    cluster = keep(Cluster(node_timeout=60_000))
    sidecar = start(cluster, 'timeout = "1s"')
    frozen = cluster.servers[0]
    stuck = next(key for key in KEYS if cluster.owner(key) is frozen)
    fine = next(key for key in KEYS if cluster.owner(key) is not frozen)
    client, waiting, blocked, other = sidecar.client(), *(sidecar.wire() for _ in range(3))
    client.mset({stuck: 1, fine: 2})
    sidecar.warm(client, "GET", stuck)
    frozen.freeze()
    waiting.send(f"GET {stuck}")
    blocked.send(f"BLPOP {{{stuck}}}q 0")
    assert other.call(f"GET {fine}") == bulk(2)
    assert b"did not answer within 1 s" in waiting.read()
    assert b"did not answer within 1 s" in blocked.read()
    eventually(lambda: sidecar.metric("upstream_up") == 2)
    # With the breaker open, these take no second each.
    assert all(b"did not answer" in waiting.call(f"GET {stuck}") for _ in range(200))
    assert other.call("PING") == b"+PONG\r\n"
    assert b"redis_version" in other.call("INFO")
    frozen.thaw()
    eventually(lambda: waiting.call(f"GET {stuck}") == bulk(1))


@pytest.mark.parametrize("old_one", ["is demoted", "stops", "carries on"])
def test_a_name_that_now_leads_to_another_server_is_followed(start, keep, old_one):
    old = keep(Standalone()).server
    new = keep(Server("--replicaof", "127.0.0.1", str(old.port)))
    eventually(new.is_synchronized)
    service = keep(Relay(old.port))
    sidecar = start(service)
    client, wire = sidecar.client(), sidecar.wire()
    client.set("k", "old")
    sidecar.warm(client, "GET", "k")
    if old_one == "is demoted":
        wire.call("PING")  # its link is then already open, and leads to the old server
    new.client.replicaof("NO", "ONE")
    service.target = new.port
    if old_one == "stops":
        old.kill()
        eventually(lambda: wire.call("GET other") == b"$-1\r\n")
    elif old_one == "is demoted":
        old.client.replicaof("127.0.0.1", new.port)
    assert wire.pipeline("SET other 1", "GET other") == [OK, bulk(1)]
    new.client.set("k", "new")
    assert (new.client.get("other"), client.get("k")) == (b"1", b"new")


@pytest.mark.parametrize("endpoint", ["hostname", "unknown-endpoint"])
def test_nodes_may_be_announced_by_name_or_by_port_alone(start, keep, endpoint):
    naming = ["--cluster-announce-hostname", "localhost"]
    cluster = keep(Cluster(*naming, "--cluster-preferred-endpoint-type", endpoint))
    wire = start(cluster).wire()
    eventually(lambda: wire.call("MSET a 1 b 2 c 3") == OK)
    target = cluster.other_than(cluster.owner("a"))
    cluster.begin_move(slot("a"), target)
    cluster.move_keys(["a"], target)
    assert wire.call("GET a") == bulk(1)
    cluster.finish_move(slot("a"), target)
    assert wire.call("GET a") == bulk(1)


def test_a_demotion_before_the_first_probe_is_followed(start, keep):
    old, new = keep(Standalone()).server, keep(Standalone()).server
    service, demoted = keep(Relay(old.port)), threading.Event()
    service.before_sending = lambda commands: b"commandstats" in commands and demoted.wait()
    wire = start(service).wire()
    assert wire.call("SET k 1") == OK
    eventually(lambda: any(b"commandstats" in each.sent for each in service.passages()))
    service.target = new.port
    old.client.replicaof("127.0.0.1", new.port)
    demoted.set()
    eventually(lambda: any(each["name"] == "forebay-link" for each in new.client.client_list()))
    assert wire.call("SET k 2") == OK
    assert new.client.get("k") == b"2"


def test_a_script_that_ran_on_a_demoted_primary_is_not_run_again(start, keep):
    old, new = keep(Standalone()).server, keep(Standalone()).server
    service = keep(Relay(old.port))
    wire = start(service).wire()
    assert wire.call("SET k 1") == OK
    service.target = new.port
    old.client.replicaof("127.0.0.1", new.port)
    assert wire.pipeline("SET k 2", "EVAL redis.call('PUBLISH','c','m') 0")[0] == OK
    stats = [server.client.info("commandstats") for server in (old, new)]
    assert sum(each.get("cmdstat_eval", {"calls": 0})["calls"] for each in stats) == 1
