"""The tracking link to one node, for one view: fills go out on it, and invalidations come in.

Redis queues an invalidation at the moment of the write, in the same buffer as replies. So when
any command on this link is answered, every write before its sending has been announced: that is
the fence. Fills and invalidations are applied in wire order.
"""

from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.store import Shelf, Source, Store
from forebay.resp.encoding import command, decode
from forebay.resp.replies import is_error
from forebay.upstream.batch import Job
from forebay.upstream.endpoint import Profile
from forebay.upstream.link import Link, Listener
from forebay.upstream.node import Node
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import Recipient, Request

MAX_OPEN_FILLS: Final = 1024
PATIENCE_SECONDS: Final = 0.2  # after this, reads that wait for a fence are forwarded instead
_CLOSE_WATCH_SECONDS: Final = 1.0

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


class Errand(Request):
    """A keyed read on the tracking link, which can serve as a fence as well."""

    def __init__(self, frame: bytes) -> None:
        super().__init__(frame)
        self.fence: Fence | None = None


@final
class Tracker(Source):
    def __init__(
        self,
        node: Node,
        profile: Profile,
        clustered: bool,
        store: Store,
        shelf: Shelf,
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
        self.shelf = shelf
        self.changes = changes
        self.max_age = max_age
        self.open_fills: i64 = 0
        self._clustered = clustered
        self._node_era = node.era
        self._fence_frame = _PING
        self._open: Fence | None = None  # gathers this turn's waiters
        self._sent: list[Fence] = []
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

    def proves_absence(self, floor: float) -> bool:
        if not self._clustered:
            return True
        # Once its slot is on the move, a key is created on another node, and this one is silent.
        self.node.closely_watched_until = monotonic() + _CLOSE_WATCH_SECONDS
        return self.node.settled_at > floor and self._node_era == self.node.era

    def send(self, errand: Errand, key: bytes) -> None:
        self.used_at = monotonic()
        self.link.send(errand)
        if self._clustered:
            # A demoted primary still answers PING, but not for a key.
            self._fence_frame = command(b"PTTL", key)

    def await_fence(self, waiter: Waiter) -> None:
        """The waiter is woken once a fence sent after this call is answered, or overdue."""
        waiters = self._open_fence().waiters
        if not waiters or waiters[-1] is not waiter:
            waiters.append(waiter)
            waiter.fences_awaited += 1

    def _open_fence(self) -> "Fence":
        fence = self._open
        if fence is None:
            fence = self._open = Fence(self)
            self.node.context.sends.add(self._sender)
        return fence

    def send_fence(self) -> None:
        fence, self._open = self._open, None
        if fence is None:
            return
        self._sent.append(fence)
        last = self.link.last_unsent()
        if isinstance(last, Errand) and last.fence is None:
            last.fence = fence  # it goes out no earlier, and proves as much
        else:
            self.fences += 1
            fence.frame = self._fence_frame
            self.link.send(fence)
        self.link.run()

    def fence_answered(self, fence: "Fence", reply: bytes, sent_at: float) -> None:
        if not is_error(reply):
            self.fenced_at = sent_at
        elif not is_outage(reply):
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
class Fence(Request):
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
            tracker.store.void_key(tracker.shelf, key)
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
