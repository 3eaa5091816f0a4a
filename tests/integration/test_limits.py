"""A client that floods or never reads costs bounded memory. `bench.limits` has the full sizes."""

import pytest

from support import eventually
from support.abuse import ABUSES, MIB, allow_many_sockets, distinct_keys
from support.servers import Standalone
from support.wire import NIL, OK, Wire, bulk, pack

SMALL = """
timeout = "1m"
cache_prefix = ["p:"]
[cache]
max_memory = "4MiB"
[limits]
max_buffers = "16MiB"
"""


@pytest.mark.slow
@pytest.mark.parametrize("abuse", ABUSES)
def test_memory_stays_bounded_and_others_are_served(standalone, start, abuse):
    sidecar = start(standalone, SMALL)
    bystander = sidecar.wire()
    assert bystander.call("SET k 1") == OK
    idle = sidecar.memory()
    abuse(sidecar, standalone.server, 0.03 if abuse is distinct_keys else 0.125)
    assert bystander.call("GET k") == bulk(1)
    assert sidecar.memory("VmHWM") - idle < (4 + 16 + 20) * MIB


def test_the_worst_client_is_closed_first_and_is_told_why(standalone, start):
    sidecar = start(standalone, SMALL)
    modest, worst = sidecar.wire(), sidecar.wire()
    command = pack("SET", "k", b"x" * 7 * MIB)
    worst.socket.sendall(pack("SET", "k", b"x" * 12 * MIB)[:-2])
    eventually(lambda: sidecar.metric("buffer_bytes") >= 12 * MIB)
    modest.socket.sendall(command)
    assert modest.read() == OK
    assert b"limits.max_buffers is 16 MiB" in worst.read_to_end()
    assert len(sidecar.audit("buffers")) == 1
    eventually(lambda: sidecar.metric("buffer_bytes") < MIB)


def test_clients_that_read_get_far_more_than_the_buffers_hold(standalone, start):
    sidecar = start(standalone, SMALL.replace('"4MiB"', '"16MiB"'))
    value, wires = b"x" * 100_000, [sidecar.wire() for _ in range(2)]
    wires[0].pipeline(["SET", "k", value], ["SET", "p:k", value], ["RPUSH", "l", value])
    for wire in wires:
        wire.pipeline(*["GET none", "SET short 1"] * 1000)
    for command in ("LINDEX l 0", "GET k", "GET p:k", "MGET k", "MGET p:k"):
        for wire in wires:
            wire.send(*[command] * 300)
        assert all(wire.read().endswith(bulk(value)) for _ in range(300) for wire in wires), command


def test_before_a_login_the_limits_are_redis_own(start, keep):
    upstream = keep(Standalone(password="pw"))
    passing, checking = start(upstream), start(upstream, '[auth]\npassword = "pw"')
    for stream in (b"*11\r\n", b"*2\r\n$16385\r\n"):
        wires = [Wire(upstream.server.port), passing.wire(), checking.wire()]
        for wire in wires:
            assert wire.call("PING").startswith(b"-NOAUTH")
            wire.socket.sendall(stream)
        (reply,) = {wire.read_to_end() for wire in wires}
        assert b"unauthenticated" in reply
        wires[0].close()
    assert passing.wire().pipeline("AUTH pw", ["SET", "k", "x" * 99_999]) == [OK, OK]


def test_a_stranger_who_never_reads_is_closed_early(standalone, start):
    sidecar = start(standalone, '[auth]\npassword = "pw"')
    wire = sidecar.wire()
    with pytest.raises(ConnectionError):
        wire.socket.sendall(b"PING\r\n" * 5_000_000)
    assert sidecar.guarded("unauthenticated") == 1


def test_connections_are_limited(standalone, start):
    sidecar = start(standalone, "[limits]\nmax_clients = 2")
    first, second = sidecar.wire(), sidecar.wire()
    assert first.call("GET k") == second.call("GET k") == NIL
    assert sidecar.wire().read_to_end() == b"-ERR max number of clients reached\r\n"
    first.close()
    eventually(lambda: sidecar.metric("clients") == 1)
    assert sidecar.wire().call("GET k") == NIL
    assert len(sidecar.audit("max_clients")) == 1


@pytest.mark.slow
def test_few_connections_may_stay_without_a_login(standalone, start):
    allow_many_sockets()
    sidecar = start(standalone, '[auth]\npassword = "pw"')
    insider, *strangers = [sidecar.wire() for _ in range(1101)]
    assert insider.call("AUTH pw") == OK
    eventually(lambda: sidecar.guarded("unauthenticated") == 1100 - 1024)
    assert strangers[0].read_to_end() == b""
    assert insider.call("GET k") == NIL


def test_many_different_logins_do_not_use_up_upstreams_connections(standalone, start):
    sidecar = start(standalone)
    wire = sidecar.wire()
    assert wire.pipeline(*(f"AUTH default {number}" for number in range(400))) == [OK] * 400
    assert sidecar.metric("upstream_links") < 300


@pytest.mark.parametrize("key", ["k", "p:k"])
def test_a_long_value_is_in_memory_about_once(standalone, start, key):
    sidecar, value = start(standalone, 'cache_prefix = ["p:"]'), b"x" * 50 * MIB
    wire, idle = sidecar.wire(), sidecar.memory()
    assert wire.call(["SET", key, value, "EX", 60]) == OK
    assert wire.call(["GET", key]) == bulk(value)
    assert sidecar.memory("VmHWM") - idle < 90 * MIB


def test_commands_of_many_clients_to_a_frozen_upstream_stay_within_the_budget(start, keep):
    upstream = keep(Standalone())
    sidecar = start(upstream, SMALL)
    wires = [sidecar.wire() for _ in range(100)]
    assert wires[0].call("SET k 1") == OK
    idle = sidecar.memory()
    upstream.server.freeze()
    for wire in wires:
        wire.send(["SET", "k", b"x" * 900_000])
    eventually(lambda: sidecar.guarded("buffers") > 70)
    assert sidecar.memory("VmHWM") - idle < 40 * MIB
    upstream.server.thaw()
