"""Logical expiry: one reader rebuilds, and the others get the old value or wait."""

import pytest

from support import eventually
from support.relay import Relay
from support.wire import NIL, OK, bulk

RULE = '[[rule]]\nprefix = "p:"\njitter = "0%"\nlease = "1m"\n'
ALL = RULE + 'grace_for = "all"\n'
PATIENT = 'rebuild_wait = "1m"\n'


def wait_for_expiry(upstream, key):
    eventually(lambda: not upstream.direct(key).exists(key))


def companions(upstream):
    return [key for server in upstream.primaries() for key in server.client.keys("forebay:*")]


def test_when_a_hot_key_expires_one_reader_gets_nil_and_the_rest_the_old_value(upstream, start):
    sidecar = start(upstream, RULE)
    readers = [sidecar.client() for _ in range(20)]
    readers[0].set("p:k", "first")
    sidecar.warm(readers[0], "GET", "p:k")
    readers[0].set("p:k", "old", px=200)
    wait_for_expiry(upstream, "p:k")
    answers = [reader.get("p:k") for reader in readers * 3]
    assert answers == [None] + [b"old"] * 59
    readers[0].set("p:k", "new", ex=60)
    assert {reader.get("p:k") for reader in readers} == {b"new"}


@pytest.mark.parametrize("cache", ["", '[cache]\nmax_memory = "0"'], ids=["cached", "uncached"])
def test_a_key_that_turns_hot_after_it_was_set_gets_a_copy(upstream, start, cache):
    client = start(upstream, RULE + cache).client()
    upstream.direct("p:k").set("p:k", "prewarmed", ex=600)
    assert companions(upstream) == []
    for _ in range(50):
        client.get("p:k")
    (companion,) = eventually(lambda: companions(upstream))
    assert companion.endswith(b"p:k")
    direct = upstream.direct("p:k")
    assert direct.pexpiretime(companion) == direct.pexpiretime("p:k") + 30_000
    assert direct.get("p:k") == b"prewarmed"


def test_cold_keys_get_no_copy(upstream, start):
    client = start(upstream, RULE).client()
    for number in range(50):
        client.set(f"p:{number}", 1, ex=600)
    assert companions(upstream) == []


@pytest.mark.parametrize("key", ["p:{tag}1", "p:{}", "p:}{", "p:{a", "p:a{}b{c}", "p:\r\n\0"])
def test_any_key_can_have_a_copy(cluster, start, key):
    client = start(cluster, ALL).client()
    client.set(key, "old", px=50)
    wait_for_expiry(cluster, key)
    assert [client.get(key), client.get(key)] == [None, b"old"]


def test_what_was_deleted_or_overwritten_never_comes_back(upstream, start):
    sidecar = start(upstream, ALL + 'rebuild_wait = "0s"')
    wire = sidecar.wire()
    writes = [
        ["DEL {key}"],
        ["UNLINK {key} p:elsewhere"],
        ["GETDEL {key}"],
        ["APPEND {key} more"],
        ["SET {key} other KEEPTTL"],
        ["MULTI", "DEL {key}", "EXEC"],
        ["EVAL redis.call('DEL',KEYS[1]) 1 {key}"],
        ["RENAME {key} {key}:2"],
    ]
    for number, commands in enumerate(writes):
        key = f"p:{{{number}}}"
        wire.pipeline(f"SET {key} old PX 100", *(each.replace("{key}", key) for each in commands))
    for number, commands in enumerate(writes):
        key = f"p:{{{number}}}"
        wait_for_expiry(upstream, key)
        assert [sidecar.wire().call(f"GET {key}") for _ in range(2)] == [NIL, NIL], commands


def test_a_key_found_missing_before_its_expiry_loses_its_copy(upstream, start):
    client = start(upstream, ALL + 'rebuild_wait = "0s"').client()
    client.set("p:k", "deleted", ex=600)
    upstream.direct("p:k").delete("p:k")
    assert [client.get("p:k") for _ in range(3)] == [None] * 3
    (companion,) = companions(upstream)
    assert upstream.direct("p:k").hget(companion, "value") is None


def test_a_copy_is_not_served_past_its_grace(upstream, start):
    sidecar = start(upstream, ALL + 'grace = "2s"\nrebuild_wait = "0s"')
    client = sidecar.client()
    client.set("p:k", "old", px=100)
    wait_for_expiry(upstream, "p:k")
    assert [client.get("p:k"), client.get("p:k")] == [None, b"old"]
    eventually(lambda: client.get("p:k") is None, seconds=10)  # while the lease still runs


def test_with_no_copy_readers_wait_for_the_new_value(upstream, start):
    sidecar = start(upstream, RULE + PATIENT)
    holder, *waiters = [sidecar.wire() for _ in range(10)]
    assert holder.call("GET p:k") == NIL
    for waiter in waiters:
        waiter.send("GET p:k")
    eventually(lambda: sidecar.events("waited") == 9)
    assert holder.call("SET p:k new EX 60") == OK
    assert [waiter.read() for waiter in waiters] == [bulk("new")] * 9
    eventually(lambda: sidecar.metric("rebuilds_open") == 0)
    assert holder.pipeline("DEL p:k", "GET p:k")[1] == NIL
    assert sidecar.events("leased") == 2


def test_commands_behind_a_waiting_read_keep_going_and_replies_keep_their_order(upstream, start):
    sidecar = start(upstream, RULE + PATIENT)
    holder, waiter = sidecar.wire(), sidecar.wire()
    assert holder.call("GET p:k") == NIL
    waiter.send("GET p:k", "INCR behind")
    eventually(lambda: upstream.direct("behind").get("behind"))
    assert not waiter.has_input()
    waiter.send("SET p:k new")
    assert [waiter.read() for _ in range(3)] == [bulk("new"), b":1\r\n", OK]


def test_a_read_does_not_see_the_write_that_follows_it(upstream, start):
    wire = start(upstream, RULE + PATIENT).wire()
    assert wire.pipeline("GET p:k", "SET p:k 1", "GET p:k") == [NIL, OK, bulk(1)]


def test_a_sidecars_clients_read_its_writes_before_redis_announces_them(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, RULE + 'max_staleness = "1h"\nrebuild_wait = "0s"')
    writer, reader = sidecar.wire(), sidecar.client()
    for commands, expected in (
        (["SET p:k 2"], b"2"),
        (["INCR p:k"], b"2"),
        (["DEL p:k"], None),
        (["RENAME p:k p:other"], None),
        (["MULTI", "SET p:k 2", "EXEC"], b"2"),
        (["EVAL redis.call('SET','p:k',2) 0"], b"2"),
        (["FLUSHALL"], None),
        (["SELECT 1", "SET p:k 2", "COPY p:k p:k DB 0 REPLACE", "SELECT 0"], b"2"),
    ):
        reader.set("p:k", 1)
        sidecar.warm(reader, "GET", "p:k")
        relay.hold(tracking=True)
        assert writer.pipeline(*commands, "GET p:k")[-1] == (bulk(expected) if expected else NIL)
        assert reader.get("p:k") == expected
        relay.release()


@pytest.mark.parametrize(("write", "copy"), [("SET p:k new KEEPTTL", b"new"), ("DEL p:k", None)])
def test_a_direct_write_of_a_hot_key_corrects_its_copy_with_no_read(upstream, start, write, copy):
    sidecar = start(upstream, RULE)
    client, direct = sidecar.client(), upstream.direct("p:k")
    client.set("p:k", "old", ex=50)
    sidecar.warm(client, "GET", "p:k")
    (companion,) = eventually(lambda: companions(upstream))
    upstream.owner("p:k").run(*write.split())
    eventually(lambda: direct.hget(companion, "value") == copy)


def test_a_direct_delete_just_after_a_set_takes_the_copy_along(standalone, start):
    sidecar, direct = start(standalone, RULE), standalone.server.client
    client = sidecar.client()
    client.set("p:k", "first", ex=50)
    sidecar.warm(client, "GET", "p:k")
    client.set("p:k", "deleted", ex=50)
    eventually(
        lambda: client.get("p:k") and b"memory" in sidecar.wire().call("FOREBAY EXPLAIN p:k")
    )
    assert direct.hget("forebay:rebuild:p:k", "value") == b"deleted"
    direct.delete("p:k")
    eventually(lambda: direct.hget("forebay:rebuild:p:k", "value") is None)


def test_a_nil_that_is_due_is_not_replaced_by_the_clients_next_write(upstream, start):
    wire = start(upstream, RULE + PATIENT).wire()
    for number in range(50):
        assert wire.call(f"GET p:a{number}") == NIL
        assert wire.pipeline(f"GET p:a{number}", f"SET p:a{number} mine") == [NIL, OK]
        assert wire.pipeline(f"GET p:b{number}", "MULTI", f"SET p:b{number} 1", "EXEC")[0] == NIL


def test_paused_writes_hold_up_neither_a_miss_nor_other_reads(standalone, start):
    sidecar = start(standalone, RULE, variables={"FOREBAY_TIMEOUT": "1m"})
    reader, other = sidecar.wire(3), sidecar.wire(3)
    standalone.server.run("CLIENT", "PAUSE", 60_000, "WRITE")
    try:
        assert reader.call("GET p:k") == other.call("GET k") == b"_\r\n"
    finally:
        standalone.server.run("CLIENT", "UNPAUSE")


def test_a_lease_outlives_its_holders_stay_in_a_database(standalone, start):
    sidecar = start(standalone, RULE)
    visitor, resident = sidecar.wire(), sidecar.wire()
    assert visitor.pipeline("SELECT 1", "GET p:k", "SELECT 0") == [OK, NIL, OK]

    def trackers():
        return [each for each in standalone.server.client.client_list() if "t" in each["flags"]]

    (tracker,) = eventually(trackers)
    assert resident.call("SELECT 1") == OK
    visitor.close()
    eventually(lambda: sidecar.metric("rebuilds_open") == 0)
    standalone.server.client.client_kill_filter(_id=tracker["id"])
    assert resident.pipeline("BLPOP none 0.3", "SELECT 0")[1] == OK


@pytest.mark.parametrize("write", ["MOVE p:k 1", "COPY p:k p:k REPLACE DB 1"])
def test_a_write_into_another_database_removes_the_copy_there(standalone, start, write):
    wire = start(standalone, ALL).wire()
    wire.pipeline("SELECT 1", "SET p:k old PX 100", "BLPOP none 0.15")
    assert wire.call("EXISTS forebay:rebuild:p:k") == b":1\r\n"
    assert wire.pipeline("SELECT 0", "SET p:k new", write, "SELECT 1")[2] == b":1\r\n"
    assert wire.call("EXISTS forebay:rebuild:p:k") == b":0\r\n"
