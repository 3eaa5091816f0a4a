"""The fences of one tracking link: what to send, and what its answer proves.

Redis queues an invalidation at the moment of the write, in the same buffer as replies. So when a
command on the link is answered, every write on that node before its sending has been announced.
On a Cluster the fence must also show that the keys still live there:

- A demoted primary answers PING, but not for a key. So the fence names one.
- Redis 8.4 and later hand a slot over first, and announce its keys some time after. There a fence
  names each key that waits for it, or else asks which slots the node has.
"""

from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.store import Entry, Source
from forebay.resp.encoding import command, decode
from forebay.resp.replies import first_error, is_error
from forebay.upstream.batch import Job
from forebay.upstream.link import Link
from forebay.upstream.monitor import CLUSTER_NODES, own_slots
from forebay.upstream.node import Node
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import Recipient, Request

PATIENCE_SECONDS: Final = 0.2  # after this, reads that wait for a fence are forwarded instead
_MAX_NAMED_KEYS: Final = 32  # they cost Redis about as much as CLUSTER NODES
_PING: Final = command(b"PING")


class Waiter(Recipient):
    """A client with reads that wait for fences."""

    def __init__(self) -> None:
        super().__init__()
        self.fences_awaited: i64 = 0


class Errand(Request):
    """A keyed read on the tracking link, which can serve as a fence as well."""

    def __init__(self, frame: bytes, key: bytes) -> None:
        super().__init__(frame)
        self.key = key
        self.fence: Fence | None = None


@final
class Fences(Job):
    def __init__(self, source: Source, node: Node, link: Link, clustered: bool) -> None:
        super().__init__()
        self.source = source
        self.link = link
        self.late = False
        self.count: i64 = 0
        self.hands_over_silently = clustered  # until the node has said what it is
        self.slots = b""
        self._sends = node.context.sends
        self._clustered = clustered
        self._heartbeat = 1.0
        self._frame = _PING
        self._open: Fence | None = None  # gathers this turn's waiters
        self._sent: list[Fence] = []
        if clustered:
            link.send(_Survey(self))

    def send_errand(self, errand: Errand) -> None:
        self.link.send(errand)
        if self._clustered and self._frame == _PING:
            self._frame = command(b"PTTL", errand.key)

    def errand_succeeded(self, errand: Errand) -> None:
        if self._clustered:
            self._frame = command(b"PTTL", errand.key)
        if not self.hands_over_silently:
            self.source.fenced_at = errand.sent_at

    def await_next(self, waiter: Waiter, entry: Entry) -> None:
        """The waiter is woken once a fence sent after this call is answered, or overdue."""
        fence = self.open_next()
        waiters = fence.waiters
        if not waiters or waiters[-1] is not waiter:
            waiters.append(waiter)
            waiter.fences_awaited += 1
        if self.hands_over_silently and len(fence.entries) <= _MAX_NAMED_KEYS:
            fence.entries.add(entry)

    def open_next(self) -> "Fence":
        fence = self._open
        if fence is None:
            fence = self._open = Fence(self)
            self._sends.add(self)
        return fence

    def run(self) -> None:
        fence, self._open = self._open, None
        if fence is None:
            return
        self._sent.append(fence)
        heartbeat_is_due = fence.opened_at - self.source.fenced_at >= self._heartbeat
        if not self.hands_over_silently or heartbeat_is_due or len(fence.entries) > _MAX_NAMED_KEYS:
            fence.entries.clear()
        keys = {entry.key for entry in fence.entries}
        last = self.link.last_unsent()
        if (
            isinstance(last, Errand)
            and last.fence is None
            and (keys == {last.key} or not self.hands_over_silently)
        ):
            last.fence = fence  # it goes out no earlier, and proves as much
        else:
            self._send(fence, keys)
        self.link.run()

    def _send(self, fence: "Fence", keys: set[bytes]) -> None:
        if keys:
            fence.frame = b"".join([command(b"PTTL", key) for key in keys])
            fence.more_replies = len(keys) - 1
        else:
            fence.frame = CLUSTER_NODES if self.hands_over_silently else self._frame
        self.count += 1
        self.link.send(fence)

    def answered(self, fence: "Fence", reply: bytes, sent_at: float) -> None:
        source = self.source
        if is_error(reply):
            if reply.startswith((b"-MOVED", b"-ASK")):  # any other error merely proves nothing
                source.era += 1
                self._frame = _PING
        elif fence.entries:
            for entry in fence.entries:
                if entry.source is source:
                    entry.fenced_at = sent_at
        else:
            if fence.frame == CLUSTER_NODES and own_slots(reply) != self.slots:
                self.slots = own_slots(reply)
                source.era += 1
            source.fenced_at = sent_at
        self.late = False
        self._sent.remove(fence)
        fence.release()

    def tick(self, now: float, heartbeat: float) -> None:
        self._heartbeat = heartbeat
        if self._sent:
            if now - self._sent[0].opened_at > PATIENCE_SECONDS:
                self.late = True
                for fence in self._sent:
                    fence.release()
        elif now - self.source.fenced_at >= heartbeat and self.link.is_idle():
            self.open_next()


@final
class Fence(Request):
    def __init__(self, fences: Fences) -> None:
        super().__init__(_PING)
        self.fences = fences
        self.opened_at = monotonic()
        self.waiters: list[Waiter] = []
        self.entries: set[Entry] = set()  # if there are any, it proves only these

    def settle(self, reply: bytes) -> None:
        earlier = self.earlier
        self.fences.answered(self, (earlier and first_error(earlier)) or reply, self.sent_at)

    def release(self) -> None:
        for waiter in self.waiters:
            waiter.fences_awaited -= 1
            waiter.wake()
        self.waiters.clear()


@final
class _Survey(Request):
    def __init__(self, fences: Fences) -> None:
        super().__init__(command(b"HELLO") + CLUSTER_NODES)
        self.more_replies = 1
        self._fences = fences

    def settle(self, reply: bytes) -> None:
        fences, earlier = self._fences, self.earlier
        if earlier and not is_error(earlier[0]):
            greeting = decode(earlier[0])
            version = [int(part) for part in greeting[b"version"].split(b".")[:2] if part.isdigit()]
            fences.hands_over_silently = greeting[b"server"] == b"redis" and version >= [8, 4]
        fences.slots = own_slots(reply)
        if fences.hands_over_silently and is_error(reply) and not is_outage(reply):
            fences.link.refuse(reply)
