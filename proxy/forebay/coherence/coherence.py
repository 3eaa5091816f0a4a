"""Owns the views and their trackers, and hears of every write that passes through."""

from collections.abc import Callable
from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.rules import Rule
from forebay.cache.store import Store
from forebay.coherence.keyspace import KeyspaceFilters
from forebay.coherence.tracker import Tracker
from forebay.coherence.view import View
from forebay.upstream.endpoint import Profile
from forebay.upstream.node import IDLE_SECONDS
from forebay.upstream.topology import Topology

MAX_TRACKED_VIEWS: Final = 16
_KEEPALIVE_SECONDS: Final = 1.0


def count_down(counts: dict[bytes, int], key: bytes) -> None:
    left = counts[key] - 1
    if left:
        counts[key] = left
    else:
        del counts[key]


@final
class Coherence:
    def __init__(
        self,
        topology: Topology,
        store: Store,
        filters: KeyspaceFilters,
        max_age: float,
    ) -> None:
        self.topology = topology
        self.store = store
        self.filters = filters
        self.max_age = max_age
        self.tracked: list[View] = []
        # Keys under a rule with a write in flight, whose fills would be in vain.
        self.writing: dict[bytes, int] = {}
        # When a write with unknown keys was last answered. Local answers need a later fence.
        self.blind_write_at = float("-inf")
        self.serves_old_copies = False  # some rule has `stale_if_error`
        self.on_announcement: list[Callable[[bytes, View], None]] = []
        self.fences = 0
        self.invalidations = 0
        self._views: dict[bytes, View] = {}

    def enter(self, profile: Profile) -> View:
        view = self._views.get(profile.scope)
        if view is None:
            view = self._views[profile.scope] = View(profile, self.on_announcement)
        view.clients += 1
        return view

    def leave(self, view: View) -> None:
        view.clients -= 1
        if view.clients == 0 and view not in self.tracked:
            del self._views[view.profile.scope]

    def views(self) -> list[View]:
        return list(self._views.values())

    def tracker(self, view: View, slot: i64, now: float) -> Tracker | None:
        """A working tracker for the slot's node, started if need be."""
        node = self.topology.owner(slot)
        tracker = view.trackers.get(node)
        if tracker is None:
            if node.down or now < view.refused_until or not self._track(view):
                return None
            tracker = view.trackers[node] = Tracker(
                node,
                view.profile,
                self.topology.clustered,
                self.store,
                view.shelf,
                view,
                self.max_age,
            )
        return tracker if tracker.is_usable() else None

    def _track(self, view: View) -> bool:
        if view not in self.tracked:
            if len(self.tracked) >= MAX_TRACKED_VIEWS or not self.topology.known:
                return False
            self.tracked.append(view)
        return True

    def write_sent(self, key: bytes, rule: Rule) -> None:
        self.writing[key] = self.writing.get(key, 0) + 1
        if rule.bloom:
            self.filters.add(rule, key)

    def write_answered(self, key: bytes, rule: Rule) -> None:
        count_down(self.writing, key)
        self.void(key)
        if rule.bloom:
            self.filters.add(rule, key)  # a rebuild may have begun since it was sent

    def void(self, key: bytes) -> None:
        for view in self.tracked:
            self.store.void_key(view.shelf, key, False)

    def blind_write_answered(self, slot: i64) -> None:
        now = self.blind_write_at = monotonic()
        if self.topology.clustered:
            for node in self.topology.primaries if slot < 0 else [self.topology.owner(slot)]:
                node.blind_write_at = now
        if self.serves_old_copies:  # after an outage begins, it is too late for a fence
            for view in self.tracked:
                for node, tracker in view.trackers.items():
                    is_concerned = node.blind_write_at == now or not self.topology.clustered
                    if is_concerned and tracker.is_usable():
                        tracker.fences.open_next()

    def void_everything(self) -> None:
        for node in self.topology.nodes.values():
            node.unsettle()
        for view in self.tracked:
            for tracker in view.trackers.values():
                tracker.void_all()

    def tick(self, now: float) -> None:
        for view in list(self.tracked):
            for tracker in list(view.trackers.values()):
                self._tick_tracker(view, tracker, now)
            if not view.trackers and view.shelf.is_empty() and now >= view.refused_until:
                self.tracked.remove(view)
                if view.clients == 0:
                    del self._views[view.profile.scope]
        self.store.sweep(now)

    def _tick_tracker(self, view: View, tracker: Tracker, now: float) -> None:
        self.fences += int(tracker.fences.count)
        self.invalidations += int(tracker.invalidations)
        tracker.fences.count = tracker.invalidations = 0
        unused = now - tracker.used_at - self.max_age
        if (unused > IDLE_SECONDS and not view.watchers) or (
            tracker.node not in self.topology.primaries
        ):
            tracker.link.close("it is not needed")
        if tracker.fenced_at > view.refused_until:
            view.refused_until = 0.0
        if tracker.lost:
            view.drop(tracker, now)
        else:
            tracker.tick(now, self.topology.context.heartbeat if unused < 0 else _KEEPALIVE_SECONDS)
