"""The tracking link to one node, for one view: fills go out on it, and invalidations come in.

Redis queues an invalidation at the moment of the write, in the same buffer as replies. So when
any command on this link is answered, every write before its sending has been announced: that is
the fence. Fills and invalidations are applied in wire order.
"""

import random
from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.store import Entry, Source, Store
from forebay.resp.encoding import command, decode
from forebay.resp.replies import integer_of, is_error, is_nil
from forebay.upstream.batch import Job
from forebay.upstream.endpoint import Profile
from forebay.upstream.link import Link, Listener
from forebay.upstream.node import Node
from forebay.upstream.request import Recipient, Request

MAX_OPEN_FILLS: Final = 1024
PATIENCE_SECONDS: Final = 0.2  # after this, reads that wait for a fence are forwarded instead
_AGE_SPREAD: Final = 0.1
_SOON_MS: Final = 60_000

_PING: Final = command(b"PING")


class Waiter(Recipient):
    """A client with reads that wait for fences."""

    def __init__(self) -> None:
        super().__init__()
        self.fences_awaited: i64 = 0


class Changes:
    """Hears of the keys that Redis announces."""

    def announced(self, key: bytes) -> None:
        pass


@final
class Tracker(Source):
    def __init__(
        self,
        node: Node,
        profile: Profile,
        clustered: bool,
        store: Store,
        entries: dict[bytes, Entry],
        changes: Changes,
        max_age: float,
    ) -> None:
        super().__init__()
        self.node = node
        self.used_at = monotonic()
        self.late = False
        self.refusal = ""
        self.fences: i64 = 0
        self.invalidations: i64 = 0
        self.store = store
        self.entries = entries
        self.changes = changes
        self.max_age = max_age
        self.open_fills: i64 = 0
        self._clustered = clustered
        self._node_era = node.era
        self._fence_frame = _PING
        self._open: _Fence | None = None  # gathers this turn's waiters
        self._sent: list[_Fence] = []
        self._sender = _FenceSender(self)
        self.link = node.open_link(profile, _Announcements(self))
        self.link.send(_Start(self))

    def is_usable(self) -> bool:
        if self._node_era != self.node.era:
            self._node_era = self.node.era
            self.void_all()
        return not self.lost and not self.late

    def void_all(self) -> None:
        self.era += 1

    def fill(self, entry: Entry) -> None:
        entry.filler = self
        self.open_fills += 1
        self.used_at = monotonic()
        self.link.send(_Fill(self, entry))
        if self._clustered:
            # A demoted primary still answers PING, but not for a key.
            self._fence_frame = command(b"PTTL", entry.key)

    def await_fence(self, waiter: Waiter) -> None:
        """The waiter is woken once a fence sent after this call is answered, or overdue."""
        waiters = self._open_fence().waiters
        if not waiters or waiters[-1] is not waiter:
            waiters.append(waiter)
            waiter.fences_awaited += 1

    def _open_fence(self) -> "_Fence":
        fence = self._open
        if fence is None:
            fence = self._open = _Fence(self)
            self.node.context.sends.add(self._sender)
        return fence

    def send_fence(self) -> None:
        fence, self._open = self._open, None
        if fence is None:
            return
        self._sent.append(fence)
        last = self.link.last_unsent()
        if isinstance(last, _Fill) and last.fence is None:
            last.fence = fence  # it goes out no earlier, and proves as much
        else:
            self.fences += 1
            fence.frame = self._fence_frame
            self.link.send(fence)
        self.link.run()

    def fence_answered(self, fence: "_Fence", reply: bytes, sent_at: float) -> None:
        if not is_error(reply):
            self.fenced_at = sent_at
        else:
            self.void_all()
            self._fence_frame = _PING
        self.late = False
        self._sent.remove(fence)
        fence.release()

    def tick(self, now: float, heartbeat: float) -> None:
        self.is_usable()
        if self._sent:
            if now - self._sent[0].opened_at > PATIENCE_SECONDS:
                self.late = True
                for fence in self._sent:
                    fence.release()
        elif now - self.fenced_at >= heartbeat and self.link.is_idle():
            self._open_fence()


@final
class _FenceSender(Job):
    def __init__(self, tracker: Tracker) -> None:
        super().__init__()
        self.tracker = tracker

    def run(self) -> None:
        self.tracker.send_fence()


@final
class _Fence(Request):
    def __init__(self, tracker: Tracker) -> None:
        super().__init__(_PING)
        self.tracker = tracker
        self.opened_at = monotonic()
        self.waiters: list[Waiter] = []

    def settle(self, reply: bytes) -> None:
        self.tracker.fence_answered(self, reply, self.sent_at)

    def release(self) -> None:
        for waiter in self.waiters:
            waiter.fences_awaited -= 1
            waiter.wake()
        self.waiters.clear()


@final
class _Start(Request):
    def __init__(self, tracker: Tracker) -> None:
        # Only fills travel here, so OPTIN would cost a command per fill and exclude nothing.
        super().__init__(command(b"CLIENT", b"TRACKING", b"ON"))
        self.tracker = tracker

    def fail(self, cause: str) -> None:
        pass

    def settle(self, reply: bytes) -> None:
        if is_error(reply):
            self.tracker.refusal = reply[1:-2].decode(errors="replace")
            self.tracker.link.close(self.tracker.refusal)


@final
class _Fill(Request):
    def __init__(self, tracker: Tracker, entry: Entry) -> None:
        super().__init__(command(b"GET", entry.key) + command(b"PTTL", entry.key))
        self.more_replies = 1
        self.tracker = tracker
        self.entry = entry
        self.version = entry.version
        self.era = tracker.era
        self.fence: _Fence | None = None

    def settle(self, reply: bytes) -> None:
        tracker, entry, earlier = self.tracker, self.entry, self.earlier
        tracker.open_fills -= 1
        if entry.version == self.version and entry.filler is tracker:
            entry.filler = None
            if earlier and not tracker.lost and self.era == tracker.era:
                self._keep(earlier[0], reply)
        if self.fence is not None:
            tracker.fence_answered(self.fence, reply, self.sent_at)

    def _keep(self, value: bytes, ttl_reply: bytes) -> None:
        tracker, entry = self.tracker, self.entry
        if is_error(value) or is_error(ttl_reply) or len(value) > tracker.store.max_entry_bytes:
            entry.penalize()
            if len(value) > tracker.store.max_entry_bytes:
                entry.give_up()
            tracker.store.put(entry, None)
            return
        tracker.fenced_at = self.sent_at
        absent, ttl = is_nil(value), integer_of(ttl_reply)
        if absent != (ttl == -2):
            return  # it changed between the two commands
        # The spread keeps a fleet from refilling in step.
        lifetime = tracker.max_age * (1 - _AGE_SPREAD * random.random())
        if ttl >= 0:
            lifetime = min(lifetime, (ttl - 1) / 1000)  # Redis announces expiry late
        entry.deadline = self.sent_at + lifetime
        entry.absent = absent
        entry.expires_soon = 0 <= ttl < _SOON_MS
        entry.source = tracker
        entry.era = tracker.era
        tracker.store.put(entry, value)


@final
class _Announcements(Listener):
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker

    def pushed(self, link: Link, frame: bytes) -> None:
        tracker = self.tracker
        keys = invalidated_keys(frame)
        if keys is None:
            tracker.void_all()
            return
        for key in keys:
            tracker.invalidations += 1
            entry = tracker.entries.get(key)
            if entry is not None:
                tracker.store.void(entry)
            tracker.changes.announced(key)

    def lost(self, link: Link, cause: str) -> None:
        self.tracker.lost = True
        if link.refusal:
            self.tracker.refusal = cause


def invalidated_keys(push: bytes) -> list[bytes] | None:
    """None means that anything may have changed, as after a flush."""
    message = decode(push)
    keys: list[bytes] | None = message[1] if message[0] == b"invalidate" else []
    return keys
