"""The queue that gives a client its replies in order, in as few writes as it can."""

from asyncio import Transport
from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.coherence.fences import Waiter
from forebay.server.outbox import Outbox
from forebay.upstream.batch import Job
from forebay.upstream.context import Context
from forebay.upstream.request import Request

TIGHT_SHIFT: Final = 7  # when buffers are tight, a client's allowances are divided by 128
_REQUEST_BYTES: Final = 250
_WRITE_AT_BYTES: Final = 256 * 1024
_BACKLOG_PATIENCE_SECONDS: Final = 1.0


class Delivery(Waiter):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.transport: Transport | None = None
        self.outbox = Outbox()
        self.muted = False  # for the command at hand
        self.backlogged = False  # no command starts, and local answers are held back
        self.queue_length: i64 = 0
        self.promised: i64 = 0  # bytes of local answers that have waited in the queue
        self.gathers = False  # all that it is owed is for commands that arrived together
        self._impatience: _Impatience | None = None
        self._stopped_reading = False
        self._head: Request | None = None
        self._tail: Request | None = None
        self._out: list[bytes] = []
        self._out_bytes: i64 = 0

    def wake(self) -> None:
        self.context.replies.add(self)

    def is_owed_nothing(self) -> bool:
        return self.queue_length == 0 and self._out_bytes == 0

    def expect(self, request: Request) -> None:
        """Keeps the next place in the order of replies for this request."""
        request.recipient = self
        if not self.muted:
            self._enqueue(request)

    def answer(self, reply: bytes) -> None:
        if not self.muted:
            self._append(reply)

    def collect_replies(self) -> None:
        request = self._head
        while request is not None:
            reply = request.reply
            if reply is None or (self.backlogged and not request.sent_at):
                return
            self._head = request.next
            request.next = None
            self.queue_length -= 1
            self._emit(reply)
            request = self._head
        self._tail = None
        self.promised = 0

    def flush_with_the_rest(self) -> None:
        """Redis too answers a pipeline in one write, which costs as much as a dozen commands."""
        if not self.gathers or self.queue_length == 0:
            self.flush()
        elif self._out_bytes and self._impatience is None:
            self._impatience = _Impatience(self)
            self.context.soon.add(self._impatience)

    def flush(self) -> None:
        if not self._out:
            return
        data = b"".join(self._out)
        self._out.clear()
        self._out_bytes = 0
        impatience, self._impatience = self._impatience, None
        if impatience is not None:
            impatience.delivery = None
        transport = self.transport
        if transport is None or transport.is_closing():
            return
        self.outbox.write(transport, data)
        if not self.outbox.congested:
            self._stopped_reading = False
            return
        if self.outbox.held > self._backlog_limit() and not self.backlogged:
            self._begin_backlog()
        self.context.count_intake(len(data))

    def unread(self) -> i64:
        return 0 if self.transport is None else self.outbox.unsent(self.transport)

    def _backlog_limit(self) -> i64:
        return self.context.max_buffers // 8 >> (TIGHT_SHIFT if self.context.is_tight else 0)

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
            self.context.loop.call_later(0.005, self._watch_backlog, unread, progress_at)
        else:
            self.backlogged = False
            self.wake()

    def _undelivered(self, transport: Transport) -> int:
        size = self.outbox.held + transport.get_write_buffer_size() + self._out_bytes
        size += self.queue_length * _REQUEST_BYTES
        replies: dict[int, int] = {}  # a cached reply may be here many times
        request = self._head
        while request is not None:
            if request.reply is not None:
                replies[id(request.reply)] = len(request.reply)
            request = request.next
        return int(size) + sum(replies.values())

    def _put_behind_arrived(self, frame: bytes) -> None:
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

    def _append(self, reply: bytes) -> None:
        if self._head is None:
            self._emit(reply)
        else:
            ready = Request(b"")
            ready.reply = reply
            self.promised += len(reply)
            self._enqueue(ready)
            self.context.count_intake(len(reply))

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


@final
class _Impatience(Job):
    """Sends the first replies of a pipeline whose last ones are slow."""

    def __init__(self, delivery: Delivery) -> None:
        super().__init__()
        self.delivery: Delivery | None = delivery
        self._has_waited = False  # the timer is shared, so its first tick may come at once

    def run(self) -> None:
        if self.delivery is not None and self._has_waited:
            self.delivery.flush()
        elif self.delivery is not None:
            self._has_waited = True
            self.delivery.context.soon.add(self)
