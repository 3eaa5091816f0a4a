"""Clients that misbehave. Each takes a sidecar, its server and a scale, where 1 is the size
that `bench.limits` runs, and returns once Forebay has dealt with it."""

import resource
import socket
import threading
from contextlib import suppress

from support import eventually
from support.wire import NIL, OK, Wire, bulk, pack

MIB = 2**20


def sets_to_a_stalled_upstream(sidecar, server, scale):
    count, wire = int(1_000_000 * scale), sidecar.wire()
    stream = b"".join(pack("SET", number, "v" * 256) for number in range(count))
    server.run("CLIENT", "PAUSE", 60_000, "WRITE")
    sender = threading.Thread(target=wire.socket.sendall, args=(stream,))
    sender.start()
    sender.join(2)
    assert sender.is_alive()  # Forebay has stopped reading
    server.run("CLIENT", "UNPAUSE")
    assert all(wire.read() == OK for _ in range(count))
    sender.join()


def a_subscriber_that_stops_reading(sidecar, server, scale):
    subscriber, publisher = sidecar.wire(), Wire(server.port)
    subscriber.call("SUBSCRIBE c")
    closed = sidecar.guarded("buffers")
    for _ in range(int(20_000 * scale)):  # short ones, each in a write of its own
        publisher.call(["PUBLISH", "c", "x" * 300])
    while sidecar.guarded("buffers") == closed:
        publisher.pipeline(*[["PUBLISH", "c", "x" * 100_000]] * 20)
    publisher.close()


def readers_that_stop_reading(sidecar, server, scale):
    server.run("SET", "long", b"x" * int(MIB * scale))
    server.run("RPUSH", "list", b"x" * int(MIB * scale))
    closed, wires = sidecar.guarded("buffers"), [sidecar.wire() for _ in range(6)]
    for number, wire in enumerate(wires):
        wire.send(*["GET long" if number % 2 else "LINDEX list 0"] * 1000)
    eventually(lambda: sidecar.guarded("buffers") >= closed + len(wires), 100)


def huge_declared_lengths(sidecar, server, scale):
    wires = [sidecar.wire() for _ in range(50)]
    for wire in wires:
        wire.socket.sendall(b"*2147483647\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870912\r\n")
    piece = b"x" * int(MIB * scale)
    for _ in range(400):
        for wire in wires[:4]:
            with suppress(OSError):
                wire.socket.sendall(piece)
    assert sidecar.guarded("buffers") >= 4


def a_reply_that_is_too_long(sidecar, server, scale):
    server.run("SETRANGE", "huge", int(400 * MIB * scale), "x")
    reply, after = sidecar.wire().pipeline("GET huge", "GET none")
    assert reply.startswith(b"-ERR forebay: the command ran, but its reply is too long")
    assert after == NIL


def allow_many_sockets():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def idle_connections(sidecar, server, scale):
    allow_many_sockets()
    idle = [socket.create_connection(("127.0.0.1", sidecar.port)) for _ in range(int(5000 * scale))]
    eventually(lambda: sidecar.metric("clients") >= len(idle))
    for connection in idle:
        connection.close()


def distinct_keys(sidecar, server, scale):
    """Half are under a rule. Each is missed once, and every ninth is set and gets cached."""
    wire = sidecar.wire()
    for start in range(0, int(10_000_000 * scale), 5000):
        keys = [b"%b:%d" % (b"p" if n % 2 else b"q", n) for n in range(start, start + 5000)]
        commands = [pack("GET", key) for key in keys]
        commands += [pack("SET", key, "v", "PX", 1000) + pack("GET", key) * 3 for key in keys[::9]]
        wire.socket.sendall(b"".join(commands) + pack("ECHO", "end"))
        tail = b""
        while not tail.endswith(bulk("end")):
            tail = tail[-16:] + wire.socket.recv(MIB)


ABUSES = [
    sets_to_a_stalled_upstream,
    a_subscriber_that_stops_reading,
    readers_that_stop_reading,
    huge_declared_lengths,
    a_reply_that_is_too_long,
    idle_connections,
    distinct_keys,
]
