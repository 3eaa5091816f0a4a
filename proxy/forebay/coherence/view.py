"""The cached entries of one user in one database.

Local hits bypass upstream's ACLs, so users share nothing: each view is filled as its own user.
"""

import logging
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.store import Shelf
from forebay.coherence.tracker import Changes, Tracker
from forebay.upstream.endpoint import Profile
from forebay.upstream.node import Node

log = logging.getLogger(__name__)

_RETRY_AFTER_REFUSAL: Final = 30.0


@final
class View(Changes):
    def __init__(self, profile: Profile, listeners: "list[Callable[[bytes, View], None]]") -> None:
        self.profile = profile.with_protocol(3).with_tag(b"")
        # Leases and copies are writes, and must not hold up clients' reads when writes are paused.
        self.upkeep_profile = self.profile.apart()
        self.listeners = listeners
        self.shelf = Shelf()
        # Fills are GETs, so MGET is answered here only if upstream has lately allowed it.
        self.mget_allowed_until = 0.0
        self.trackers: dict[Node, Tracker] = {}
        self.watchers: dict[bytes, Callable[[], None]] = {}  # called when that key is announced
        self.clients: i64 = 0
        self.refused_until = 0.0

    def announced(self, key: bytes) -> None:
        for listener in self.listeners:
            listener(key, self)
        watcher = self.watchers.get(key)
        if watcher is not None:
            watcher()

    def drop(self, tracker: Tracker, now: float) -> None:
        del self.trackers[tracker.node]
        if tracker.refusal:
            if not self.refused_until:
                log.warning(
                    "the local cache is off, since %s refuses tracking: %s",
                    tracker.node.label,
                    tracker.refusal,
                )
            self.refused_until = now + _RETRY_AFTER_REFUSAL
        for watcher in list(self.watchers.values()):
            watcher()
