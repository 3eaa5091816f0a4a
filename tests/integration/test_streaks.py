"""A key that is SET again and again under a rule is answered from the last acknowledged SET."""

import time

import pytest

from support import eventually
from support.relay import Relay
from support.servers import Standalone
from support.wire import NIL, OK, bulk

RULE = '[[rule]]\nprefix = "p:"\nmax_staleness = "1h"\njitter = "0%"\nrebuild_wait = "0s"\n'


def is_on_streak(wire):
    return b"last set" in wire.call("FOREBAY EXPLAIN p:k")


def begin_streak(wire, write="SET p:k old"):
    eventually(lambda: wire.call(write) and wire.call("GET p:k") and is_on_streak(wire))


def test_reads_between_writes_stay_local_and_see_each_write(upstream, start):
    sidecar = start(upstream, RULE)
    writer, reader = sidecar.wire(), sidecar.wire(3)
    begin_streak(writer, "SET p:k old EX 600")
    gets, scripts = upstream.calls("get"), upstream.calls("eval")
    for number in range(200):
        assert writer.call(f"SET p:k {number} EX 60") == OK
        assert reader.call("GET p:k") == bulk(number)
    assert upstream.calls("get") - gets < 50
    assert upstream.calls("eval") - scripts < 50


@pytest.mark.parametrize(
    ("write", "value"),
    [
        ("SET p:k new", bulk("new")),
        ("SETEX p:k 100 new", bulk("new")),
        ("PSETEX p:k 100000 new", bulk("new")),
        ("SET p:k new GET PX 100000", bulk("new")),
        ("SET p:k new NX EX 100", bulk("old")),
        ("SET p:k new EX 0", bulk("old")),
        ("SET p:k new PXAT 1", NIL),
        ("APPEND p:k er", bulk("older")),
        ("DEL p:k", NIL),
        ("EVAL redis.call('DEL','p:k') 0", NIL),
    ],
)
def test_any_write_shows_in_its_pipeline_and_afterwards(standalone, start, write, value):
    wire = start(standalone, RULE + "fills_with_nx = true").wire()
    begin_streak(wire)
    replies = wire.pipeline("GET p:k", write, "GET p:k", "MGET p:k")
    assert [replies[0], *replies[2:]] == [bulk("old"), value, b"*1\r\n" + value]
    assert wire.call("GET p:k") == value


def test_a_set_that_is_acknowledged_late_does_not_undo_a_later_one(start, keep):
    upstream = keep(Standalone())
    relay = keep(Relay(upstream.server.port))
    sidecar = start(relay, RULE)
    slow, reader = sidecar.wire(), sidecar.wire()
    begin_streak(slow)
    relay.hold(tracking=False)
    slow.send(*["SET p:k early"] * 5)
    eventually(lambda: upstream.server.client.get("p:k") == b"early")
    assert sidecar.wire(3).call("SET p:k late") == OK  # on a new link, which is not held
    relay.release()
    assert [slow.read() for _ in range(5)] == [OK] * 5
    assert reader.call("GET p:k") == bulk("late")


def test_the_copy_ends_with_the_keys_ttl(standalone, start):
    wire = start(standalone, RULE + 'grace = "0s"').wire()
    begin_streak(wire)
    wire.call("SET p:k brief PX 50")
    eventually(lambda: not standalone.server.client.exists("p:k"))
    assert wire.call("GET p:k") == NIL


def test_a_direct_write_shows_within_the_bound(standalone, start):
    wire = start(standalone, RULE.replace("1h", "300ms")).wire()
    begin_streak(wire)
    standalone.server.client.set("p:k", "direct")
    time.sleep(0.3)
    assert wire.call("GET p:k") == bulk("direct")


def test_a_user_who_may_no_longer_read_the_key_is_refused_within_max_age(start, keep):
    upstream = keep(Standalone())
    upstream.server.run("ACL", "SETUSER", "u", "on", ">pw", "~*", "+@all")
    wire = start(upstream, '[cache]\nmax_age = "500ms"\n' + RULE).wire()
    wire.call("AUTH u pw")
    begin_streak(wire)
    upstream.server.run("ACL", "SETUSER", "u", "resetkeys", "%W~*")
    revoked_at = time.monotonic()
    while time.monotonic() < revoked_at + 0.5:
        assert wire.call("SET p:k new") == OK
    assert wire.call("GET p:k").startswith(b"-NOPERM")


def test_the_key_gets_its_grace_copy_once_the_streak_is_over(standalone, start):
    wire = start(standalone, RULE).wire()
    begin_streak(wire, "SET p:k old EX 600")
    wire.call("SET p:k last EX 600")

    def copy():
        wire.call("GET p:k")
        return standalone.server.client.hget("forebay:rebuild:p:k", "value")

    assert eventually(copy) == b"last"


@pytest.mark.parametrize("settings", ["", 'grace_for = "all"'])
@pytest.mark.parametrize("reads", [1, 50])
def test_a_direct_delete_after_a_streak_takes_the_grace_copy_along(
    standalone, start, settings, reads
):
    wire, direct = start(standalone, RULE + settings).wire(), standalone.server.client
    for _ in range(300 // reads):
        wire.call(f"SET p:k old EX {600 if settings else 50}")
        for _ in range(reads):
            wire.call("GET p:k")
    for _ in range(50):
        wire.call("GET p:k")
    assert direct.hget("forebay:rebuild:p:k", "value") == b"old"
    direct.delete("p:k")
    eventually(lambda: direct.hget("forebay:rebuild:p:k", "value") is None)


def test_a_burst_of_sets_does_not_keep_the_key_out_of_the_cache(standalone, start):
    wire = start(standalone, RULE).wire()
    begin_streak(wire)
    for _ in range(20):
        wire.call("SET p:k new")
    eventually(lambda: not is_on_streak(wire))
    before = standalone.calls("get")
    assert {wire.call("GET p:k") for _ in range(500)} == {bulk("new")}
    assert standalone.calls("get") - before < 50
