"""A client's state, and the queue that gives it its replies in order."""

import logging
from asyncio import Transport
from time import monotonic
from typing import Final

from mypy_extensions import i64, trait

from forebay.coherence.coherence import Coherence
from forebay.coherence.fences import Waiter
from forebay.guards.standing import Standing
from forebay.resp.encoding import own_error
from forebay.server.outbox import Outbox
from forebay.server.own_links import OwnLinks
from forebay.upstream.endpoint import Profile
from forebay.upstream.lane import Lane
from forebay.upstream.request import Request

log = logging.getLogger(__name__)

MAX_BYTES_IN_FLIGHT: Final = 2 * 1024 * 1024
MAX_LOADS_AWAITED: Final = 256
MAX_QUEUED_REPLIES: Final = 32768
_TIGHT_SHIFT: Final = 7  # when buffers are tight, a client's allowances are divided by 128
_REQUEST_BYTES: Final = 250
_WRITE_AT_BYTES: Final = 256 * 1024
_BACKLOG_PATIENCE_SECONDS: Final = 1.0


@trait
class CacheableRead:
    def answer_if_proved(self, now: float) -> bool:
        """Its fences are back, or overdue."""
        raise NotImplementedError

    def forward(self) -> None:
        raise NotImplementedError

    def fall_back(self, now: float) -> bool:
        """Takes an old copy if upstream is silent. Returns False while that may yet be needed."""
        raise NotImplementedError


class Client(Waiter):
    def __init__(self, number: int, coherence: Coherence) -> None:
        super().__init__()
        topology = coherence.topology
        self.id = number
        self.topology = topology
        self.coherence = coherence
        self.lane = Lane(topology, topology.profile, self)
        self.view = coherence.enter(topology.profile)
        self.own = OwnLinks(self.lane, self.push, self.disconnect)
        self.transport: Transport | None = None
        self.outbox = Outbox()
        self.standing = Standing()
        self.name = b""
        self.library: dict[bytes, bytes] = {}
        self.redirects_to = 0  # the client that gets this one's invalidations
        self.connected_at = self.active_at = monotonic()
        self.last_command = b"NULL"
        self.blind_writes: i64 = 0  # in flight
        self.held: list[CacheableRead] = []  # they wait for a fence
        self.closing = False  # nothing more is run; it closes once its replies are out
        # It is then left to hang up itself. Input to a closed socket would wipe out its replies.
        self.lingers = False
        self.reads_aside: i64 = 0  # at a replica or a copy; nothing but reads may pass them
        self.starved_of_upstream = False
        self.replies_off = False
        self.skip_next_reply = False
        self.muted = False  # for the command at hand
        self.backlogged = False  # no command starts, and local answers are held back
        self._stopped_reading = False
        self.queue_length: i64 = 0
        self.promised: i64 = 0  # bytes of local answers that have waited in the queue
        self._head: Request | None = None
        self._tail: Request | None = None
        self._out: list[bytes] = []
        self._out_bytes: i64 = 0
        self._wakes = topology.context.replies

    def set_profile(self, profile: Profile) -> None:
        old, self.view = self.view, self.coherence.enter(profile)
        self.coherence.leave(old)
        self.lane.set_profile(profile)

    def wake(self) -> None:
        self._wakes.add(self)

    def let_commands_finish(self) -> None:
        """Nothing more starts until all that is in flight has been answered."""
        raise NotImplementedError

    def is_full(self, in_transaction: bool) -> bool:
        """Whether its next command has to wait until some of what it is owed has gone out."""
        lane = self.lane
        if self.backlogged or lane.is_full() or self.loads_awaited >= MAX_LOADS_AWAITED:
            return True
        if self.queue_length == 0 and lane.in_flight == 0:
            return False
        shrink: i64 = _TIGHT_SHIFT if self.topology.context.is_tight else 0
        if lane.bytes_in_flight >= MAX_BYTES_IN_FLIGHT >> shrink:
            return True
        return not in_transaction and (
            self.queue_length >= MAX_QUEUED_REPLIES >> shrink
            or self.promised >= self._backlog_limit() // 8
        )

    def expect(self, request: Request) -> None:
        """Keeps the next place in the order of replies for this request."""
        request.recipient = self
        if not self.muted:
            self._enqueue(request)

    def resolve_held(self) -> None:
        """From the first read that the fences do not cover, all are forwarded."""
        now = monotonic()
        held, self.held = self.held, []
        for read in held:
            if self.lane.in_flight or not read.answer_if_proved(now):
                read.forward()

    def forward_held(self) -> None:
        """Before anything else goes upstream, so that no read runs after a later command."""
        if self.held:
            for read in self.held:
                read.forward()
            self.held.clear()

    def answer(self, reply: bytes) -> None:
        if not self.muted:
            self._append(reply)

    def push(self, frame: bytes) -> None:
        """Passes on a message or an invalidation, behind the replies that arrived before it."""
        self.wake()
        if self.lane.in_flight == 0:
            self._append(frame)
            return
        self.collect_replies()
        last_ready: Request | None = None
        request = self._head
        while request is not None:
            if request.has_arrived():
                last_ready = request
            request = request.next
        if last_ready is None:
            self._emit(frame)
            return
        message = Request(b"")
        message.reply = frame
        message.next, last_ready.next = last_ready.next, message
        self.queue_length += 1
        if last_ready is self._tail:
            self._tail = message

    def collect_replies(self) -> None:
        request = self._head
        while request is not None:
            reply = request.reply
            if reply is None or (self.backlogged and not request.sent_at):
                return
            self._head, request.next = request.next, None
            self.queue_length -= 1
            self._emit(reply)
            request = self._head
        self._tail = None
        self.promised = 0

    def flush(self) -> None:
        if not self._out:
            return
        data = b"".join(self._out)
        self._out.clear()
        self._out_bytes = 0
        transport, context = self.transport, self.topology.context
        if transport is None or transport.is_closing():
            return
        self.outbox.write(transport, data)
        if not self.outbox.congested:
            self._stopped_reading = False
            return
        if self.outbox.held > self._backlog_limit() and not self.backlogged:
            self._begin_backlog()
        context.count_intake(len(data))

    def _backlog_limit(self) -> i64:
        context = self.topology.context
        return context.max_buffers // 8 >> (_TIGHT_SHIFT if context.is_tight else 0)

    def unread(self) -> i64:
        return 0 if self.transport is None else self.outbox.unsent(self.transport)

    def _begin_backlog(self) -> None:
        if not self._stopped_reading:
            self.backlogged = True
            self._watch_backlog(self.unread(), monotonic())

    def _watch_backlog(self, before: int, progress_at: float) -> None:
        """A client that reads is waited for. One that does not may be sending a long pipeline."""
        unread, now = int(self.unread()), monotonic()
        if unread < before:
            progress_at = now
        self._stopped_reading = now - progress_at > _BACKLOG_PATIENCE_SECONDS
        if unread > self._backlog_limit() // 2 and not self._stopped_reading:
            self.topology.context.loop.call_later(0.005, self._watch_backlog, unread, progress_at)
        else:
            self.backlogged = False
            self.wake()

    def buffered(self) -> int:
        """The bytes that closing this client would free."""
        if self.transport is None:
            return 0
        size = self.outbox.held + self.transport.get_write_buffer_size() + self._out_bytes
        size += self.queue_length * _REQUEST_BYTES
        replies: dict[int, int] = {}  # a cached reply may be here many times
        request = self._head
        while request is not None:
            if request.reply is not None:
                replies[id(request.reply)] = len(request.reply)
            request = request.next
        return int(size) + sum(replies.values()) + self.own.held_bytes()

    def evict(self, cause: str) -> None:
        if self.queue_length == 0 and not self.unread():
            self.answer(own_error(cause))
        self.disconnect(cause)

    def disconnect(self, cause: str) -> None:
        is_behind = self.unread() > 0
        transport, self.transport = self.transport, None
        self.closing = True
        self.outbox.clear()
        self.wake()
        if transport is not None:
            log.info("closing client %d: %s", self.id, cause)
            if is_behind or transport.is_closing():
                transport.abort()
            else:
                transport.write(b"".join(self._out))
                transport.close()

    def address(self, end: str) -> bytes:
        host, port = self.host_and_port(end)
        return b"[%b]:%d" % (host, port) if b":" in host and port else b"%b:%d" % (host, port)

    def host_and_port(self, end: str) -> tuple[bytes, int]:
        """`end` is "peername" or "sockname". A Unix socket has its path and port 0, as in Redis."""
        address = None if self.transport is None else self.transport.get_extra_info(end)
        if isinstance(address, tuple):
            return address[0].encode(), address[1]
        path = None if self.transport is None else self.transport.get_extra_info("sockname")
        return path.encode() if isinstance(path, str) else b"?", 0

    def _append(self, reply: bytes) -> None:
        if self._head is None:
            self._emit(reply)
        else:
            ready = Request(b"")
            ready.reply = reply
            self.promised += len(reply)
            self._enqueue(ready)

    def _enqueue(self, request: Request) -> None:
        tail = self._tail
        if tail is None or self._head is None:
            self._head = request
        else:
            tail.next = request
        self._tail = request
        self.queue_length += 1

    def _emit(self, reply: bytes) -> None:
        self._out.append(reply)
        self._out_bytes += len(reply)
        if self._out_bytes > _WRITE_AT_BYTES:
            self.flush()
