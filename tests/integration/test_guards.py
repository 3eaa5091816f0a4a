"""Each guard has a metric and an audit line."""

import time
from itertools import count

import pytest

from support import eventually
from support.wire import NIL, OK, QUEUED, bulk, decode


def test_keys_outside_the_namespace_are_refused(upstream, start):
    sidecar = start(upstream, '[guard]\nnamespace = ["{a}:", "b:"]')
    wire = sidecar.wire()
    upstream.direct("other:1").set("other:1", 1)
    for command in (
        *("GET other:1", "MGET b:1 other:1", "MSET b:1 1 other:1 2", "RENAME b:1 other:1"),
        *("EVAL return 1 other:1", "BLPOP b:1 other:1 0", "XREAD STREAMS other:1 0"),
        *("SORT b:1 BY other:*", "SORT b:1 GET # GET b* ", "SORT b:1 STORE other:1 STORE b:2"),
        *("KEYS *", "KEYS b*", "SCAN 0", "SCAN 0 MATCH b:* MATCH *", "RANDOMKEY", "MONITOR"),
        *("FLUSHDB", "SWAPDB 0 1", "WATCH other:1", "OBJECT ENCODING other:1"),
        "GEORADIUS b:g 0 0 1 km STORE b:1 STORE other:1",
    ):
        assert wire.call(command).startswith(b"-NOPERM forebay:"), command
    for command in (
        *("MSET {a}:1 other b:1 1", "EVAL return 1 b:1 other", "KEYS b:*", "SCAN 0 MATCH b:?"),
        *("PUBLISH other 1", "SPUBLISH other 1", "PING", "SORT {a}:l LIMIT 0 1 STORE {a}:2"),
    ):
        assert not wire.call(command).startswith(b"-"), command
    assert wire.call("NOSUCH other").startswith(b"-ERR unknown command")
    assert upstream.direct("other:1").get("other:1") == b"1"
    line = sidecar.audit("namespace")[0]
    assert (line["command"], line["prefix"], line["action"]) == ("get", "other:", "refused")
    assert sidecar.guarded("namespace") == 21


@pytest.mark.parametrize("pipelined", [True, False])
def test_a_denied_command_is_refused_and_dooms_its_transaction(upstream, start, pipelined):
    sidecar = start(upstream, '[guard]\ndeny = ["FLUSHALL", "config set", "client", "flushal"]')
    wire = sidecar.wire()
    wire.call("SET k 1")
    for command in ("flushAll", "CONFIG set maxmemory 1", "CLIENT LIST"):
        assert wire.call(command).startswith(b"-NOPERM forebay:")
    assert decode(wire.call("CONFIG GET maxmemory")) == [b"maxmemory", b"0"]
    commands = ["MULTI", "INCR k", "FLUSHALL", "INCR k", "EXEC", "GET k"]
    replies = wire.pipeline(*commands) if pipelined else [wire.call(each) for each in commands]
    starts = [OK, QUEUED, b"-NOPERM", QUEUED, b"-EXECABORT", bulk(1)]
    assert all(map(bytes.startswith, replies, starts))
    assert [line["command"] for line in sidecar.audit("deny")][:2] == ["flushall", "config|set"]
    assert [line["action"] for line in sidecar.audit("flush")] == ["refused"] * 2
    assert sidecar.log().count("which upstream does not have") == 1


def test_flushes_are_always_audited(upstream, start):
    sidecar = start(upstream, 'mode = "off"')
    wire = sidecar.wire()
    wire.pipeline("CLIENT SETNAME cleaner", "MULTI", "FLUSHALL", "EXEC", *["FLUSHDB"] * 99)
    lines = sidecar.audit("flush")
    assert len(lines) == sidecar.guarded("flush") == 100
    assert (lines[0]["command"], lines[0]["name"]) == ("flushall", "cleaner")
    assert lines[0]["address"] == "127.0.0.1:{1}".format(*wire.socket.getsockname())


FLOODS = {
    "rate_limit": ("rate_limit = 200", "GET k", NIL),
    "write_flood": ("write_limit = 200", "SET k {}", OK),
    "distinct_keys": ('distinct_keys = 200\nwindow = "1s"', "SET k{} 1", OK),
    "miss_flood": ("miss_limit = 200", "GET user:{}", NIL),
}


@pytest.mark.parametrize("guard", FLOODS)
@pytest.mark.parametrize("action", ["reported", "throttled"])
def test_a_flood_is_reported_or_slowed_and_loses_nothing(standalone, start, guard, action):
    setting, command, reply = FLOODS[guard]
    sidecar = start(
        standalone, f"[guard]\n{setting}\n" + "throttle = true" * (action != "reported")
    )
    wire, numbers = sidecar.wire(), count()

    def flood(batches):
        for _ in range(batches):
            assert (
                wire.pipeline(*(command.format(next(numbers)) for _ in range(20))) == [reply] * 20
            )

    eventually(lambda: flood(5) or sidecar.metric("guard_events_total", guard=guard, action=action))
    began = time.monotonic()
    flood(6 if action == "throttled" else 500)  # at the limit, these take 0.6 s and 50 s
    seconds = time.monotonic() - began
    assert seconds > 0.3 if action == "throttled" else seconds < 45
    (line, *_) = lines = sidecar.audit(guard)
    assert len(lines) <= 4
    assert line.get("prefix") == ("user:" if guard == "miss_flood" else None)
    assert sidecar.metric("guard_events_total") == sidecar.guarded(guard)


@pytest.mark.parametrize(
    "request_head",
    [
        b"POST / HTTP/1.1\r\nHost: localhost\r\n",
        b"PUT /a HTTP/1.0\r\n",
        b"UNLINK /a HTTP/1.1\r\nHost: localhost\r\n",
        b"GET http://localhost/ HTTP/1.1\n",
        b"Host: localhost\r\n",
    ],
)
def test_an_http_request_runs_nothing_and_harms_nobody(standalone, start, request_head):
    sidecar = start(standalone)
    wire, bystander = sidecar.wire(), sidecar.client()
    bystander.set("/a", 1)
    links = {each["id"] for each in standalone.server.client.client_list()}
    wire.socket.sendall(request_head + b"\r\nSET k 1\r\n")
    assert wire.read_to_end() == b""
    assert bystander.mget("k", "/a") == [None, b"1"]
    assert links <= {each["id"] for each in standalone.server.client.client_list()}
    assert len(sidecar.audit("http")) == 1
