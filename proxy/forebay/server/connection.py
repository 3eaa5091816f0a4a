"""A client's socket: the callbacks of asyncio's protocol, and when to stop reading."""

from asyncio import Transport
from time import monotonic
from typing import Final, cast

from mypy_extensions import i64

from forebay.resp.requests import RequestReader
from forebay.server.client import Client
from forebay.server.outbox import TLS_SLICE_BYTES
from forebay.server.services import Services
from forebay.upstream.sockets import keep_alive

MAX_READ_AHEAD_BYTES: Final = 64 * 1024
MAX_READ_AHEAD_BLOCKED_BYTES: Final = 64 * 1024 * 1024
_TLS_READ_BYTES: Final = 256 * 1024  # the most that uvloop reads at once


class Connection(Client):
    def __init__(self, number: int, services: Services) -> None:
        super().__init__(number, services.reads.local.coherence)
        self._services = services
        self._gate = services.gate
        self._reader = RequestReader()
        self._input_ended = False
        self._paused = False
        self._sleeping = False
        self._is_tls = False
        self._tls_bytes: i64 = 0  # two buffers keep the size of its largest read

    def buffered(self) -> int:
        return super().buffered() + (0 if self.transport is None else int(self._tls_bytes))

    def evict(self, cause: str) -> None:
        transport = self.transport
        super().evict(cause)
        if self._is_tls and transport is not None:
            transport.abort()  # or its buffers would stay until the client says goodbye too

    def connection_made(self, transport: object) -> None:
        self.transport = cast(Transport, transport)
        if isinstance(self.transport.get_extra_info("sockname"), tuple):
            keep_alive(self.transport)
        if self.transport.get_extra_info("ssl_object") is not None:
            self._is_tls, self.outbox.slice_bytes = True, TLS_SLICE_BYTES
            self.transport.set_write_buffer_limits(TLS_SLICE_BYTES)
        if not self._gate.admits(self, len(self._services.clients)):
            self.answer(b"-ERR max number of clients reached\r\n")
            self.closing = True
            self.run()
            return
        self._services.clients[self.id] = self

    def data_received(self, data: bytes) -> None:
        if self.closing:
            self.active_at = monotonic()
            return
        if self._is_tls and 2 * min(len(data), _TLS_READ_BYTES) > self._tls_bytes:
            self._tls_bytes = 2 * min(len(data), _TLS_READ_BYTES)
            self.context.count_intake(self._tls_bytes)
        self._reader.feed(data)
        if self.queued:
            self._pace_input(False)  # it runs with the others, however fast it sends
        else:
            self.run()
        self.topology.context.count_intake(len(data))

    def eof_received(self) -> bool:
        self._input_ended = True
        self.run()
        # What was sent before still runs, and is answered unless TLS has closed both ways.
        return self.transport is not None and self.transport.can_write_eof()

    def connection_lost(self, error: Exception | None) -> None:
        self.transport = None
        self.outbox.clear()
        self._input_ended = True
        self.run()

    def pause_writing(self) -> None:
        self.outbox.congested = True

    def resume_writing(self) -> None:
        self.outbox.congested = False
        self.wake()

    def _sleep(self, seconds: float) -> bool:
        if not self._sleeping:
            self._sleeping = True
            self.topology.context.loop.call_later(seconds + 0.001, self._end_sleep)
        return False

    def _end_sleep(self) -> None:
        self._sleeping = False
        self.wake()

    def _pace_input(self, starved: bool) -> None:
        # Reading goes on a little during a wait, so that a client that leaves is noticed.
        limit = MAX_READ_AHEAD_BLOCKED_BYTES if self.lane.allowance else MAX_READ_AHEAD_BYTES
        pause = not starved and not self.closing and self._reader.buffered() > limit
        transport = self.transport
        if pause != self._paused and transport is not None and not transport.is_closing():
            self._paused = pause
            if pause:
                transport.pause_reading()
            else:
                transport.resume_reading()

    def _say_goodbye(self) -> bool:
        transport = self.transport
        if transport is None or transport.is_closing() or not transport.can_write_eof():
            return False
        transport.write_eof()
        self._pace_input(True)
        return True
