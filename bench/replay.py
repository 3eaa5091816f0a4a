"""A load that redis-benchmark cannot make: prepared pipelines, sent in turn on many connections.

Replies are not parsed under load. Each pipeline's reply has a known length, which an error or a
missing value would not match.
"""

import select
from itertools import cycle
from time import perf_counter
from typing import NamedTuple

import hiredis

from bench.targets import Load
from support.wire import Wire, pack

_PATIENCE_SECONDS = 30


class Pipeline(NamedTuple):
    data: bytes
    requests: int
    reply_bytes: int


def prepare(port, pipelines, protocol=2):
    """Runs each list of commands once, to learn the length of its replies."""
    wire, reader, prepared = Wire(port, protocol), hiredis.Reader(notEnoughData=...), []
    for commands in pipelines:
        data, size, owed = b"".join(pack(*each) for each in commands), 0, len(commands)
        wire.socket.sendall(data)
        while owed:
            reply = reader.gets()
            assert not isinstance(reply, hiredis.ReplyError), reply
            if reply is ...:
                received = wire.socket.recv(1 << 20)
                reader.feed(received)
                size += len(received)
            else:
                owed -= 1
        prepared.append(Pipeline(data, len(commands), size))
    wire.close()
    return prepared


class Replay:
    def __init__(self, pipelines, connections=50, seconds=1.0, protocol=2, tls=None):
        self._pipelines = pipelines
        self._connections, self._seconds = connections, seconds
        self._protocol = protocol
        self._tls = tls or {}  # for the ports that need one, a context
        self._wires = {}  # by port. Kept between rounds, so that connecting is not measured
        self._upcoming = {}

    def __call__(self, port):
        if port not in self._wires:
            tls = self._tls.get(port)
            wires = (Wire(port, self._protocol, tls) for _ in range(self._connections))
            self._wires[port] = {wire.socket.fileno(): wire.socket for wire in wires}
            self._upcoming[port] = cycle(self._pipelines)
        with select.epoll() as poller:
            return self._run(poller, self._wires[port], self._upcoming[port])

    def _run(self, poller, sockets, upcoming):
        missing, sent_at, waits, requests = {}, {}, [], 0
        scratch, began = bytearray(1 << 20), perf_counter()

        def send(number):
            data, count, missing[number] = next(upcoming)
            sent_at[number] = perf_counter()
            sockets[number].sendall(data)
            return count

        for number, connection in sockets.items():
            connection.settimeout(None)  # or each call would poll first
            poller.register(number, select.EPOLLIN)
            requests += send(number)
        while missing:
            ready = poller.poll(_PATIENCE_SECONDS)
            assert ready, "a reply was shorter than Redis's own"
            for number, _ in ready:
                size = sockets[number].recv_into(scratch)
                missing[number] -= size
                assert size, "a connection was closed"
                assert missing[number] >= 0, bytes(scratch[: min(size, 200)])
                if missing[number] == 0:
                    now = perf_counter()
                    waits.append((now - sent_at[number]) * 1000)
                    del missing[number]
                    if now - began < self._seconds:
                        requests += send(number)
        per_second = requests / (perf_counter() - began)
        waits.sort()
        return Load(requests, per_second, waits[len(waits) // 2], waits[len(waits) * 99 // 100])

    def close(self):
        for sockets in self._wires.values():
            for connection in sockets.values():
                connection.close()
