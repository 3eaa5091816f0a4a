"""The tracking link to one node, for one view: fills and fences go out, invalidations come in.

Fills and invalidations are applied in wire order.
"""

from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.store import Shelf, Source, Store
from forebay.coherence.fences import Fences
from forebay.resp.encoding import command, decode
from forebay.resp.replies import is_error
from forebay.upstream.endpoint import Profile
from forebay.upstream.link import Link, Listener
from forebay.upstream.node import Node
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import Request

MAX_OPEN_FILLS: Final = 1024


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
        shelf: Shelf,
        changes: Changes,
        max_age: float,
    ) -> None:
        super().__init__()
        self.node = node
        self.used_at = monotonic()
        self.refusal = ""
        self.invalidations: i64 = 0
        self.store = store
        self.shelf = shelf
        self.changes = changes
        self.max_age = max_age
        self.open_fills: i64 = 0
        self._clustered = clustered
        self._node_era = node.era
        self.link = node.open_link(profile, _Announcements(self))
        self.link.send(_Start(self.link))
        self.fences = Fences(self, node, self.link, clustered)

    def is_usable(self) -> bool:
        if self.lost:
            return False
        if self._node_era != self.node.era:
            self._node_era = self.node.era
            self.void_all()
        return not self.fences.late

    def void_all(self) -> None:
        self.era += 1

    def proves_absence(self, floor: float) -> bool:
        if not self._clustered:
            return True
        # Once its slot is on the move, a key is created on another node, and this one is silent.
        self.node.watch_closely(monotonic())
        return self.node.settled_at > floor and self._node_era == self.node.era

    def tick(self, now: float, heartbeat: float) -> None:
        self.is_usable()
        self.fences.tick(now, heartbeat)


@final
class _Start(Request):
    def __init__(self, link: Link) -> None:
        # Only fills travel here, so OPTIN would cost a command per fill and exclude nothing.
        super().__init__(command(b"CLIENT", b"TRACKING", b"ON"))
        self.link = link

    def fail(self, cause: str) -> None:
        pass

    def settle(self, reply: bytes) -> None:
        if is_error(reply):
            self.link.refuse(reply)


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
            tracker.store.void_key(tracker.shelf, key, True)
            tracker.changes.announced(key)

    def lost(self, link: Link, cause: str) -> None:
        self.tracker.lost = True
        if link.refusal and not is_outage(link.refusal):
            self.tracker.refusal = cause


def invalidated_keys(push: bytes) -> list[bytes] | None:
    """None means that anything may have changed, as after a flush."""
    message = decode(push)
    keys: list[bytes] | None = message[1] if message[0] == b"invalidate" else []
    return keys
