"""The keyspace filter spares Redis the reads of absent keys, and never hides a key."""

import random
import time

import pytest

from support import eventually
from support.relay import Relay
from support.servers import Cluster, Standalone, slot
from support.wire import NIL, Wire, bulk, decode

RULE = '[[rule]]\nprefix = "p[1]:"\nbloom = true\nmax_staleness = "300ms"\nrebuild_wait = "0s"'
_NAMES = random.Random(1)


def absent_key():
    return f"p[1]:absent:{_NAMES.getrandbits(64)}"


def wait_for_filter(sidecar):
    wire = sidecar.wire()

    def rejects():
        before = sidecar.metric("bloom_rejections_total")
        wire.pipeline(*(["GET", absent_key()] for _ in range(50)))
        return sidecar.metric("bloom_rejections_total") >= before + 45

    eventually(rejects)


def write_directly(upstream, keys):
    pipelines = {server: server.client.pipeline(False) for server in upstream.primaries()}
    for key in keys:
        pipelines[upstream.owner(key)].set(key, 1)
    for pipeline in pipelines.values():
        pipeline.execute()


def assert_all_found(sidecar, keys):
    replies = sidecar.wire().pipeline(*(["GET", key] for key in keys))
    assert replies.count(bulk(1)) == len(keys)


def test_98_percent_of_absent_reads_never_reach_redis_and_no_key_is_hidden(upstream, start):
    keys = [f"p[1]:{number}" for number in range(20_000)]
    write_directly(upstream, keys)
    sidecar = start(upstream, RULE.replace("300ms", "2s"))
    wait_for_filter(sidecar)
    client, before = sidecar.client(), upstream.calls("get")
    for _ in range(100):
        pipeline = client.pipeline(transaction=False)
        for _ in range(200):
            pipeline.get(absent_key())
        assert pipeline.execute() == [None] * 200
    assert upstream.calls("get") - before <= 0.02 * 20_000
    assert_all_found(sidecar, keys)


def test_a_key_written_directly_is_found_after_max_staleness(upstream, start):
    sidecar = start(upstream, RULE)
    wait_for_filter(sidecar)
    keys = [f"p[1]:{number}" for number in range(2000)]
    write_directly(upstream, keys)
    time.sleep(0.3)
    assert_all_found(sidecar, keys)


def test_a_key_written_through_the_sidecar_is_found_before_redis_announces_it(
    standalone, start, keep
):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, RULE.replace("300ms", "1h"))
    wait_for_filter(sidecar)
    relay.hold(tracking=True)
    wire = sidecar.wire()
    assert wire.pipeline("SET p[1]:a 1", "GET p[1]:a")[1] == bulk(1)
    assert wire.pipeline("MULTI", "INCR p[1]:b", "EXEC", "GET p[1]:b")[3] == bulk(1)
    assert wire.pipeline("RENAME p[1]:a p[1]:c", "GET p[1]:c")[1] == bulk(1)
    undeclared = "EVAL redis.call('SET',ARGV[1]..'x',1) 0 p[1]:"
    assert wire.pipeline(undeclared, "GET p[1]:x")[1] == bulk(1)
    assert wire.call(undeclared + "y") == NIL
    assert sidecar.wire().call("GET p[1]:yx") == bulk(1)


def test_the_filter_rejects_nothing_while_its_link_is_silent(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, RULE)
    wait_for_filter(sidecar)
    relay.hold(tracking=True)
    write_directly(standalone, ["p[1]:new"])
    time.sleep(0.3)
    assert_all_found(sidecar, ["p[1]:new"])


def test_a_filter_that_fills_up_is_rebuilt_larger(standalone, start):
    sidecar = start(standalone, RULE)
    wait_for_filter(sidecar)
    standalone.server.run("DEBUG", "POPULATE", 100_000, "p[1]")
    time.sleep(0.3)
    wait_for_filter(sidecar)
    assert sidecar.client().get("p[1]:99999") == b"value:99999"


def test_another_database_is_not_filtered(standalone, start):
    standalone.server.client.set("p[1]:k", 1)
    standalone.server.client.move("p[1]:k", 2)
    sidecar = start(standalone, RULE)
    wait_for_filter(sidecar)
    assert sidecar.client(db=2).get("p[1]:k") == b"1"


def test_the_filter_is_back_right_after_a_script_and_not_at_the_next_heartbeat(standalone, start):
    sidecar = start(standalone, RULE.replace("300ms", "1h"))
    wait_for_filter(sidecar)
    wire, before = sidecar.wire(), standalone.calls("get")
    for _ in range(20):
        wire.call("EVAL return 0")
        for _ in range(200):
            wire.call(["GET", absent_key()])
    assert standalone.calls("get") - before < 2000


def test_an_automatic_filter_turns_on_in_a_flood_of_absent_keys(standalone, start):
    write_directly(standalone, ["p[1]:k"])
    sidecar = start(standalone, RULE.replace("true", '"auto"') + '\n[[rule]]\nprefix = "idle:"')
    assert_all_found(sidecar, ["p[1]:k"])
    assert (sidecar.metric("bloom_ready"), standalone.calls("scan")) == (0, 0)
    wait_for_filter(sidecar)
    assert_all_found(sidecar, ["p[1]:k"])
    unmatched = [sidecar.metric("rule_unmatched", rule=rule) for rule in ("p[1]:", "idle:")]
    assert unmatched == [0, 1]


def assert_never_hidden(sidecar, keys):
    """Past the bound, while the filter recovers and once it has. Each key is asked for once by
    GET at most, since the filter lets a repeated one through."""
    time.sleep(0.3)
    wire = sidecar.wire()

    def is_ready():
        assert None not in decode(wire.call(["MGET", *keys]))
        return sidecar.metric("bloom_ready")

    eventually(is_ready)
    wait_for_filter(sidecar)
    assert_all_found(sidecar, keys)
    assert sidecar.metric("bound_violations_total") == 0


@pytest.mark.parametrize("event", ["flush", "reload", "reconnect", "swap"])
def test_the_filter_learns_of_keys_that_came_unannounced(start, keep, event):
    upstream = keep(Standalone())
    server, relay = upstream.server, keep(Relay(upstream.server.port))
    keys = [f"p[1]:{number}" for number in range(200)]
    if event in ("reload", "swap"):
        write_directly(upstream, keys)
        server.run("SAVE")
        server.run("SWAPDB", 0, 1)
    sidecar = start(relay, RULE)
    wait_for_filter(sidecar)
    if event == "flush":
        server.run("FLUSHALL")
        write_directly(upstream, keys)
    elif event == "reconnect":
        relay.hold(tracking=True)
        write_directly(upstream, keys)
        relay.cut(tracking=True)
    else:
        server.run(*(["DEBUG", "RELOAD", "NOSAVE"] if event == "reload" else ["SWAPDB", 0, 1]))
    assert_never_hidden(sidecar, keys)


@pytest.mark.slow
def test_the_filter_stays_truthful_through_failover_and_migration(start, keep):
    cluster = keep(Cluster(replicas=True))
    sidecar, number = start(cluster, RULE), slot("t")
    batches = ([f"p[1]:{{t}}{batch}:{n}" for n in range(200)] for batch in range(9))

    def migrate():
        target = cluster.other_than(cluster.owner("t"))
        cluster.begin_move(number, target)
        created, direct = next(batches), Wire(target.port)
        direct.pipeline(*(each for key in created for each in ("ASKING", ["SET", key, 1])))
        direct.close()
        time.sleep(0.3)
        assert_all_found(sidecar, created)
        cluster.finish_move(number, target)

    events = [migrate, lambda: cluster.fail_over(cluster.owner("t"))]
    if cluster.can_move_atomically():
        events.append(
            lambda: cluster.move_atomically(number, cluster.other_than(cluster.owner("t")))
        )
    wait_for_filter(sidecar)
    for event in events:
        write_directly(cluster, before := next(batches))
        event()
        write_directly(cluster, after := next(batches))
        assert_never_hidden(sidecar, before + after)


def test_the_sample_notices_a_key_that_the_filter_hides(standalone, start):
    sidecar = start(standalone, RULE.replace("300ms", "2s"))
    wait_for_filter(sidecar)
    standalone.server.run("BITFIELD", "p[1]:k", "OVERFLOW", "FAIL", "INCRBY", "u2", 0, 100)
    wire = sidecar.wire()
    wire.call("MGET other")
    eventually(lambda: decode(wire.call("MGET p[1]:k")) == [b"\0"])
    assert sidecar.metric("bound_violations_total") == 1
