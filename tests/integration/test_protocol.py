"""The wire: both protocols, pipelines, and input that is not RESP."""

import socket

import pytest
import redis

from support import eventually
from support.wire import NIL, OK, Wire, bulk, pack

MALFORMED = [
    b"*abc\r\n",
    b"*01\r\n",
    b"*99999999999\r\n",
    b"*1\r\n:1\r\n",
    b"*1\r\n\xff1\r\n",
    b"*1\r\n$-1\r\n",
    b"*1\r\n$x\r\n",
    b"*1\r\n$\r\n",
    b"*2\r\n$3\r\nGET\r\n$536870913\r\n",
    b"*1\r\n*1\r\n$4\r\nPING\r\n",
    b'GET "unbalanced\r\n',
    b"x" * 65537,
    b"*" + b"1" * 65536,
]


def test_malformed_input_gets_the_error_of_redis_and_closes_only_that_connection(upstream, start):
    sidecar = start(upstream)
    bystander = sidecar.client(single_connection_client=True)
    bystander.set("k", 1)
    for garbage in MALFORMED:
        direct, proxied = Wire(upstream.servers[0].port), sidecar.wire()
        for wire in (direct, proxied):
            assert wire.call("PING") == b"+PONG\r\n"
            wire.socket.sendall(garbage)
        expected = direct.read_to_end()
        direct.close()
        assert expected.startswith(b"-ERR Protocol error")
        assert proxied.read_to_end() == expected
        assert bystander.get("k") == b"1"
    assert sidecar.metric("cache_errors_total", cause="protocol") == len(MALFORMED)


def test_commands_before_a_protocol_error_are_answered_first(upstream, start):
    wire = start(upstream).wire()
    wire.socket.sendall(pack("SET", "k", 1) + pack("GET", "k") + b"*x\r\n" + pack("DEL", "k"))
    assert wire.read_to_end() == OK + bulk(1) + b"-ERR Protocol error: invalid multibulk length\r\n"
    assert upstream.direct("k").get("k") == b"1"


def test_each_client_gets_its_own_protocol_from_the_same_cache(upstream, start):
    sidecar = start(upstream)
    client, old, new = sidecar.client(), sidecar.wire(2), sidecar.wire(3)
    client.set("k", 1)
    client.hset("h", "f", "v")
    sidecar.warm(client, "GET", "k")
    commands = ("GET k", "GET none", "HGETALL h", "MGET k none")
    pair = bulk("f") + bulk("v")
    assert old.pipeline(*commands) == [bulk(1), NIL, b"*2\r\n" + pair, b"*2\r\n" + bulk(1) + NIL]
    assert new.pipeline(*commands) == [
        bulk(1),
        b"_\r\n",
        b"%1\r\n" + pair,
        b"*2\r\n" + bulk(1) + b"_\r\n",
    ]


def test_inline_commands_and_empty_requests_work(upstream, start):
    wire = start(upstream).wire()
    wire.socket.sendall(b'\r\n*0\r\n*-1\r\nset k "a b\\x41\\n"\nGET k\r\n')
    assert [wire.read(), wire.read()] == [OK, bulk(b"a bA\n")]


def test_a_whole_pipeline_can_be_sent_before_any_reply_is_read(upstream, start):
    wire = start(upstream).wire()
    value = "v" * 500
    wire.send(["SET", "k", value], *(f"INCR n{n % 7}" if n % 2 else "GET k" for n in range(60_000)))
    replies = [wire.read() for _ in range(60_001)]
    assert replies[1::2] == [bulk(value)] * 30_000
    assert replies[-1] == b":4286\r\n"


def test_large_values_and_replies_pass(upstream, start):
    client = start(upstream).client()
    value = bytes(range(256)) * 40_000
    client.set("large", value)
    assert client.get("large") == value
    client.rpush("list", *range(100_000))
    assert client.lrange("list", 0, -1) == [b"%d" % number for number in range(100_000)]


def test_a_client_that_stops_sending_still_gets_its_replies(upstream, start):
    wire = start(upstream).wire()
    wire.send("SET k 1", "CLIENT SETNAME me", "GET k")
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.read_to_end() == OK + OK + bulk(1)


def test_writes_of_a_client_that_never_reads_are_run(upstream, start):
    wire = start(upstream).wire()
    wire.send("CLIENT SETNAME hasty", *["INCR n"] * 100)
    wire.close()
    eventually(lambda: upstream.direct("n").get("n") == b"100")


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_unix_socket_serves_too(standalone, start, tmp_path_factory, protocol):
    path = tmp_path_factory.mktemp("s") / "s"
    sidecar = start(standalone, "", "--listen", f"unix:{path}")
    with redis.Redis(unix_socket_path=str(path), protocol=protocol) as client:
        assert client.set("k", 1)
        sidecar.warm(client, "GET", "k")
        assert client.client_info()["addr"] == f"{path}:0"


def test_a_client_that_stops_sending_still_gets_what_need_not_block(upstream, start):
    wire = start(upstream).wire()
    wire.send("RPUSH q a", "BLPOP q 0", "SET k 1", "BLPOP q 0", "SET k 2")
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.read_to_end() == b":1\r\n*2\r\n" + bulk("q") + bulk("a") + OK
    assert upstream.direct("k").get("k") == b"1"


def test_hits_wait_for_a_client_that_reads_and_one_that_does_not_is_closed(standalone, start):
    sidecar = start(standalone)
    client, wire, value = sidecar.client(), sidecar.wire(), b"x" * 2**20
    client.set("k", value)
    sidecar.warm(client, "GET", "k")
    wire.send(*["GET k"] * 400)
    assert all(wire.read() == bulk(value) for _ in range(400))
    wire.send(*["GET k"] * 400)
    eventually(lambda: sidecar.metric("cache_errors_total", cause="slow_client") == 1)
    assert client.get("k") == value
