"""The known-ID filter keeps made-up IDs from Redis and the origin, and hides no real one."""

import time
from itertools import count

import pytest

from forebay.sketches.bloom import digest_of
from support import eventually
from support.origins import HttpOrigin
from support.relay import Relay
from support.servers import free_port
from support.wire import NIL, OK, bulk

BOUND = 0.3
NULL = bulk("none")


@pytest.fixture
def ids(tmp_path):
    (tmp_path / "ids").write_text("".join(f"{number}\r\n" for number in range(20_000)))
    return tmp_path / "ids"


def rule(ids, more='null_value = "none"\nrebuild_wait = "0s"\n', bound=BOUND):
    known = f'[rule.known]\nfile = "{ids}"\nnew_ids = "announced"\n'
    return f'[[rule]]\nprefix = "p:"\nmax_staleness = "{bound}s"\n{more}{known}'


def rejecting(sidecar):
    wire = sidecar.wire()

    def rejects():
        before = sidecar.metric("unknown_ids_total")
        return wire.call("GET p:made-up") and sidecar.metric("unknown_ids_total") > before

    eventually(rejects)
    return wire


@pytest.mark.slow
def test_100000_made_up_ids_cause_200_queries_at_most(upstream, start, keep, ids):
    origin = keep(HttpOrigin())
    wires = [rejecting(start(upstream, rule(ids, origin.loader, bound=3))) for _ in range(3)]
    before = upstream.calls("get")
    for batch in range(100):
        reads = (f"GET p:x{batch}-{number}" for number in range(1000))
        assert set(wires[batch % 3].pipeline(*reads)) == {NIL}
    assert len(origin.paths) <= 200
    assert upstream.calls("get") - before < 1000
    assert NIL not in wires[0].pipeline(*(f"GET p:{number}" for number in range(0, 20_000, 50)))


def test_announced_ids_reach_the_fleet_and_outlive_rebuilds_and_a_flush(upstream, start, ids):
    fleet = [start(upstream, rule(ids) + 'rebuild_every = "1s"') for _ in range(2)]
    one, other = map(rejecting, fleet)
    assert one.pipeline("SET p:by-set 1", "DEL p:by-set", "GET p:by-set")[2] == NIL
    assert one.pipeline("FOREBAY KNOWN ADD p:a p:b", "GET p:a", "SET p:null none") == [OK, NIL, OK]
    assert b"no rule with [rule.known]" in one.call("FOREBAY KNOWN ADD p:c d")

    def assert_none_is_hidden(wire):
        reads = ("GET p:by-set", "GET p:a", "GET p:b", "GET p:19999")
        assert wire.pipeline(*reads) == [NIL] * 4

    time.sleep(BOUND)
    assert_none_is_hidden(other)
    ids.write_text(ids.read_text() + "from-the-file")
    eventually(lambda: other.call("GET p:from-the-file") == NIL and other.call("GET p:z") == NULL)
    assert_none_is_hidden(other)
    upstream.reset()
    assert_none_is_hidden(rejecting(start(upstream, rule(ids))))


def test_no_announced_id_is_hidden_while_a_new_filter_is_taken_in(standalone, start, ids):
    sidecar = start(standalone, rule(ids, bound=30) + 'rebuild_every = "1s"')
    wire, keys = rejecting(sidecar), [f"p:new{number}" for number in range(40_000)]
    assert wire.call(["FOREBAY", "KNOWN", "ADD", *keys]) == OK
    generations = set()
    while len(generations) < 4:
        generations.add(standalone.server.client.getrange("forebay:known:p:", 0, 11))
        assert NULL not in wire.call(["MGET", *keys[::2000]])


def test_an_id_that_is_lost_on_its_way_to_the_fleet_is_sent_again(standalone, start, keep, ids):
    relay, direct = keep(Relay(standalone.server.port)), standalone.server.client
    sidecar, numbers = start(relay, 'timeout = "1m"\n' + rule(ids, bound=3)), count()
    wire = rejecting(sidecar)

    def announce_unanswered():
        """Fails if a heartbeat is held first."""
        length, key = direct.strlen("forebay:known:p:"), f"p:new{next(numbers)}"
        relay.hold()
        wire.send(f"INCR {key}")
        time.sleep(0.1)
        is_lost = direct.strlen("forebay:known:p:") > length and direct.delete("forebay:known:p:")
        relay.release()
        return wire.read() and is_lost and key

    key = eventually(announce_unanswered)
    assert rejecting(start(standalone, rule(ids))).call(f"GET {key}") == bulk(1)


@pytest.mark.parametrize("since", ["", "grown again", "rebuilt"])
def test_a_filter_that_comes_back_from_the_past_hides_nothing(standalone, start, ids, since):
    sidecar, direct = start(standalone, rule(ids)), standalone.server.client
    wire, past = rejecting(sidecar), direct.get("forebay:known:p:")
    assert wire.call("FOREBAY KNOWN ADD p:new") == OK
    if since == "rebuilt":
        sidecar.reconfigure(rule(ids) + 'rebuild_every = "1s"')
        eventually(lambda: direct.getrange("forebay:known:p:", 0, 11) != past[:12])

    def is_read_again():
        """A new ID passes at once, so only those of other writers show that it has been read."""
        direct.append("forebay:known:p:", digest_of(b"marker"))
        return wire.call("GET p:marker") == NIL and wire.call("GET p:made-up") == NULL

    eventually(is_read_again)
    direct.set("forebay:known:p:", past + b"x" * 16_000 * (since == "grown again"))
    time.sleep(BOUND)
    assert rejecting(sidecar).call("GET p:new") == NIL


def test_additions_do_not_pile_up_while_the_query_fails(standalone, start):
    known = f'query = "SELECT 1"\ndsn = "mysql://127.0.0.1:{free_port()}/db"\nnew_ids = "announced"'
    start(standalone, f'[[rule]]\nprefix = "p:"\nnull_value = ""\n[rule.known]\n{known}')
    direct = standalone.server.client
    eventually(lambda: direct.exists("forebay:known:p:"))
    direct.setrange("forebay:known:p:", 65 << 20, "x")
    eventually(lambda: direct.strlen("forebay:known:p:") < 1000)


def test_a_new_sidecar_gets_the_filter_from_redis_and_an_evicted_one_rejects_nothing(
    standalone, start, ids
):
    first = start(standalone, rule(ids))
    rejecting(first)
    ids.write_text("")  # so nobody can build it again
    second = start(standalone, rule(ids))
    wire = rejecting(second)
    standalone.server.client.delete("forebay:known:p:")
    assert wire.call("FOREBAY KNOWN ADD p:new") == OK
    eventually(lambda: not first.metric("known_ready") and not second.metric("known_ready"))
    assert wire.pipeline("GET p:1", "GET p:made-up") == [NIL, NIL]
    eventually(lambda: "has no ID" in first.log() + second.log())


def test_cut_off_from_updates_it_rejects_nothing(standalone, start, keep, ids):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, 'timeout = "1m"\n' + rule(ids))
    wire = rejecting(sidecar)
    relay.hold()
    time.sleep(BOUND)
    wire.send("GET p:made-up")
    assert sidecar.metric("known_ready") == 0
    relay.release()
    assert wire.read() == NIL


def test_it_answers_no_user_whom_upstream_would_refuse(standalone, start, ids):
    standalone.server.run("ACL", "SETUSER", "outsider", "on", ">pw", "~other:*", "+@all")
    wire = rejecting(start(standalone, rule(ids)))
    wire.call("MGET p:1")
    assert wire.call("MGET p:made-up p:1") == b"*2\r\n" + NULL + NIL
    wire.call("AUTH outsider pw")
    for command in ("GET p:made-up", "FOREBAY KNOWN ADD p:x") * 10:
        assert wire.call(command).startswith(b"-NOPERM")


def test_what_is_written_stays_known_though_it_passed_by_chance_and_the_settings_change(
    standalone, start, ids
):
    sidecar = start(standalone, rule(ids) + 'error_rate = 0.5\nrebuild_every = "1s"')
    wire, keys = sidecar.wire(), [f"p:new{number}" for number in range(300)]
    eventually(lambda: sidecar.metric("known_ready"))
    wire.pipeline(*(f"INCR {key}" for key in keys))
    ids.write_text("1")
    eventually(lambda: NULL in wire.pipeline(*(f"GET p:{number}" for number in range(2, 20))))
    assert wire.pipeline(*(f"GET {key}" for key in keys)) == [bulk(1)] * 300
    ids.with_name("other").write_text("other")
    sidecar.reconfigure(rule(ids.with_name("other")))
    assert all(wire.call("GET p:other") == NIL and not time.sleep(0.05) for _ in range(10))
