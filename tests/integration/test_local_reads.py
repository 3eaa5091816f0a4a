"""MGET, absent keys and hashes in the local cache."""

import time

import pytest
import redis

from support import eventually
from support.relay import Relay
from support.servers import Standalone, slot
from support.wire import NIL, Wire, bulk, decode

RULE = '[[rule]]\nprefix = "p:"\nmax_staleness = "1h"\nrebuild_wait = "0s"\n'
HASH_READS = ["HGET {key} a", "HGET {key} none", "HMGET {key} b none a", "HGETALL {key}"]


def warm(sidecar, wire, command):
    """Returns the reply, once it has come from the local cache."""

    def local_reply():
        before = sidecar.hits()
        replies = [wire.call(command) for _ in range(20)]
        keys = len(command.split()) - 1 if command.startswith("MGET") else 1
        return sidecar.hits() == before + 20 * keys and replies[-1]

    return eventually(local_reply)


@pytest.mark.parametrize("protocol", [2, 3])
def test_local_replies_are_redis_own_bytes(standalone, start, protocol):
    sidecar = start(standalone, RULE)
    wire, direct = sidecar.wire(protocol), Wire(standalone.server.port, protocol)
    for prefix in ("", "p:"):
        direct.pipeline(["HSET", f"{prefix}h", "a", "\r\n", "b", ""], f"SET {prefix}s 1")
        reads = [each.format(key=prefix + key) for each in HASH_READS for key in ("h", "none")]
        for read in [*reads, f"GET {prefix}none", f"MGET {prefix}s {prefix}none {prefix}s"]:
            assert warm(sidecar, wire, read) == direct.call(read), read
        for read in (f"HGET {prefix}s a", f"GET {prefix}h", f"MGET {prefix}h {prefix}s"):
            assert {wire.call(read) for _ in range(30)} == {direct.call(read)}
    direct.close()


def test_with_no_rule_a_direct_write_is_seen_by_every_kind_of_read(upstream, start):
    sidecar = start(upstream)
    wire = sidecar.wire(3)
    wire.pipeline("HSET h a 1 b 1", "MSET x 1 y 1")
    for number in range(2, 5):
        for read in ("HGET h a", "HMGET h a", "HGETALL h", "MGET x y"):
            warm(sidecar, wire, read)
        upstream.direct("h").hset("h", "a", number)
        upstream.direct("y").set("y", number)
        new = b"%d" % number
        replies = [wire.call(read) for read in ("HGET h a", "HMGET h a", "HGETALL h", "MGET x y")]
        assert list(map(decode, replies)) == [new, [new], {b"a": new, b"b": b"1"}, [b"1", new]]


def test_under_a_rule_own_writes_are_seen_before_redis_announces_them(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, RULE)
    wire, other = sidecar.wire(), sidecar.wire()
    for write, read, expected in (
        ("HSET p:h a 1", "HGET p:h a", b"1"),
        ("HINCRBY p:h a 1", "HGETALL p:h", [b"a", b"2"]),
        ("DEL p:h", "HMGET p:h a", [None]),
        ("SET p:s 1", "GET p:s", b"1"),
        ("MSET p:s 2 p:t 2", "MGET p:s p:t", [b"2", b"2"]),
        ("EVAL redis.call('DEL','p:t') 0", "MGET p:s p:t", [b"2", None]),
    ):
        warm(sidecar, wire, read)
        relay.hold(tracking=True)
        assert decode(wire.pipeline(write, read)[1]) == decode(other.call(read)) == expected
        relay.release()


def test_under_a_rule_mget_asks_redis_only_for_the_keys_that_it_lacks(upstream, start):
    sidecar = start(upstream, RULE)
    wire = sidecar.wire()
    wire.call("MSET p:a a p:b b p:cold cold plain plain")
    warm(sidecar, wire, "MGET p:a p:b")
    hits, misses = sidecar.hits(), sidecar.metric("cache_misses_total")
    reply = wire.call("MGET p:a p:cold p:none plain p:b p:a")
    assert decode(reply) == [b"a", b"cold", None, b"plain", b"b", b"a"]
    assert (sidecar.hits() - hits, sidecar.metric("cache_misses_total") - misses) == (3, 3)
    assert sidecar.metric("rebuild_events_total") == 0


def test_a_user_who_may_not_mget_cannot_do_it_locally(start, keep):
    upstream = keep(Standalone())
    upstream.server.run("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-mget", "-hgetall")
    sidecar = start(upstream, RULE)
    wire = sidecar.wire()
    wire.pipeline("AUTH app pw", "SET p:k 1", "HSET p:h a 1")
    for allowed, refused in (("GET p:k", "MGET p:k"), ("HGET p:h a", "HGETALL p:h")):
        warm(sidecar, wire, allowed)
        assert all(wire.call(refused).startswith(b"-NOPERM") for _ in range(20))


def test_fields_with_their_own_ttl_are_not_cached(start, keep):
    upstream = keep(Standalone())
    server = upstream.server
    server.run("HSET", "p:h", "a", 1, "b", 1)
    try:
        server.run("HPEXPIRE", "p:h", 60_000, "FIELDS", 1, "a")
    except redis.ResponseError:
        pytest.skip("this server has no TTLs on fields")
    server.run("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    sidecar = start(upstream, RULE)
    wire = sidecar.wire()
    for read in ("HGET p:h a", "HMGET p:h b a", "HGETALL p:h") * 30:
        wire.call(read)
    assert sidecar.hits() == 0
    assert warm(sidecar, wire, "HGET p:h b") == bulk(1)
    wire.call("HPEXPIRE p:h 200 FIELDS 1 b")
    eventually(lambda: wire.call("HGET p:h b") == NIL, seconds=5)


def test_an_absent_key_is_found_when_it_is_created_on_the_node_its_slot_moves_to(cluster, start):
    sidecar = start(cluster, RULE.replace("1h", "300ms"))
    wire, target = sidecar.wire(), cluster.other_than(cluster.owner("k"))
    assert warm(sidecar, wire, "GET p:{k}") == NIL
    assert {wire.call("GET {k}") for _ in range(30)} == {NIL}
    cluster.begin_move(slot("k"), target)
    try:
        direct = Wire(target.port)
        direct.pipeline("ASKING", "SET {k} 1", "ASKING", "SET p:{k} 1")
        direct.close()
        assert wire.call("GET {k}") == bulk(1)
        time.sleep(0.3)
        assert wire.call("GET p:{k}") == bulk(1)
    finally:
        cluster.finish_move(slot("k"), target)


@pytest.mark.parametrize("keys", [1, 100])
def test_a_slot_that_is_handed_over_before_its_keys_are_announced(cluster, start, keys):
    if not cluster.can_move_atomically():
        pytest.skip("this server has no atomic slot migration")
    source = cluster.owner("k")
    target = cluster.other_than(source)
    stays = next(f"s{n}" for n in range(99) if cluster.owner(f"s{n}") is source)
    sidecar = start(cluster)
    wire, names = sidecar.wire(), [f"{{k}}{number}" for number in range(keys)]
    wire.pipeline(*(f"SET {name} old" for name in [*names, stays]))
    warm(sidecar, wire, "MGET " + " ".join(names))
    warm(sidecar, wire, f"GET {stays}")
    is_redis = b"MIGRATESLOTS" not in b" ".join(source.run("CLUSTER", "HELP"))
    if is_redis:
        source.run(
            "DEBUG", "ASM-TRIM-METHOD", "active", -1
        )  # the old keys stay until further notice
    try:
        cluster.move_atomically(slot("k"), target)
        target.client.mset(dict.fromkeys(names, "new"))
        assert set(wire.pipeline(*(f"GET {name}" for name in names))) == {bulk("new")}
    finally:
        if is_redis:
            source.run("DEBUG", "ASM-TRIM-METHOD", "default", 0)


def test_the_sample_notices_a_change_that_redis_never_announces(standalone, start):
    config = '[cache]\nmax_age = "1h"\n' + RULE.replace("1h", "100ms")
    sidecar = start(standalone, config)
    wire = sidecar.wire()
    assert warm(sidecar, wire, "GET p:k") == NIL
    eventually(lambda: wire.call("GET p:k") and sidecar.metric("sampled_answers_total") >= 2)
    assert sidecar.metric("bound_violations_total") == 0
    standalone.server.run("BITFIELD", "p:k", "OVERFLOW", "FAIL", "INCRBY", "u2", 0, 100)
    eventually(lambda: wire.call("GET p:k") == bulk(b"\0"))
    assert sidecar.metric("bound_violations_total", rule="p:") == 1
    assert "outside its bound" in sidecar.log()


def test_a_fill_serves_as_its_own_fence(standalone, start):
    wire = start(standalone, RULE).wire()
    for number in range(200):
        wire.pipeline(f"SET p:{number} 1")
        assert [wire.call(f"GET p:{number}") for _ in range(3)] == [bulk(1)] * 3
    assert standalone.calls("pttl") >= 200
    assert standalone.calls("ping") < 50


def test_a_refused_fill_costs_the_user_no_other_entry(upstream, start):
    upstream.on_each("ACL", "SETUSER", "narrow", "on", ">pw", "~p:ok*", "+@all")
    sidecar = start(upstream, RULE)
    wire = sidecar.wire()
    wire.pipeline("AUTH narrow pw", "SET p:ok{t} 1")
    warm(sidecar, wire, "GET p:ok{t}")
    assert all(wire.call("GET p:no{t}").startswith(b"-NOPERM") for _ in range(9))
    hits = sidecar.hits()
    assert (wire.call("GET p:ok{t}"), sidecar.hits()) == (bulk(1), hits + 1)


def test_a_local_answer_is_not_kept_waiting_by_a_slow_command_behind_it(start, keep):
    upstream = keep(Standalone())
    upstream.server.client.set("p:hot", "1")
    relay = keep(Relay(upstream.server.port))
    sidecar = start(relay, 'timeout = "1m"\n' + RULE)
    wire = sidecar.wire()
    warm(sidecar, wire, "GET p:hot")
    assert wire.call("STRLEN p:hot") == b":1\r\n"
    relay.hold(tracking=False)
    wire.send("GET p:hot", "STRLEN p:hot")
    assert wire.read() == bulk(1)
    relay.release()
    assert wire.read() == b":1\r\n"
