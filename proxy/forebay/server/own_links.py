"""The state that a client keeps upstream. While it has any, it has links of its own."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64

from forebay.commands.slots import NO_SLOT
from forebay.server.subscriptions import Subscriptions
from forebay.upstream.lane import Lane
from forebay.upstream.link import Link, Listener


@final
class OwnLinks(Listener):
    def __init__(
        self, lane: Lane, deliver: Callable[[bytes], None], disconnect: Callable[[str], None]
    ) -> None:
        self.watching: list[Link] = []
        self.watched_slot: i64 = NO_SLOT
        self.watch_failed = False  # a WATCH never reached Redis, so the next EXEC must not run
        self.subscriptions = Subscriptions()
        self.tracking = False
        self.is_redirect_target = False
        self.monitoring = False
        self.covers_all_nodes = False  # its state was set up on every primary of the time
        self.dirty = False  # some state is left on the links, so they need a reset
        self._held_pushes: list[bytes] | None = None
        self._lane = lane
        self._deliver = deliver
        self._disconnect = disconnect

    def acquire(self) -> None:
        if self._lane.listener is None:
            self._lane.use_own_links(self)

    def expects_pushes(self) -> bool:
        return (
            self.tracking or self.is_redirect_target or self.monitoring or self.subscriptions.any()
        )

    def forget_watches(self) -> None:
        self.watching = []
        self.watched_slot = NO_SLOT
        self.watch_failed = False

    def release_if_unneeded(self) -> None:
        if not (self.watching or self.expects_pushes() or self._lane.own_setup):
            self.release()

    def release(self) -> None:
        """Drops all state."""
        lane = self._lane
        if lane.listener is None:
            return
        clean = not (self.dirty or self.watching or self.expects_pushes() or lane.own_setup)
        if self.is_redirect_target or b"no-evict" in lane.own_setup:
            # RESET would leave others' invalidations coming, and on Redis 7.0 that flag set.
            for link in lane.own_links.values():
                link.listener = None
                link.close("it cannot be reset")
        if self.expects_pushes() or self.subscriptions.main is not None:
            self.subscriptions = Subscriptions()
        self.watching = []
        self.watched_slot = NO_SLOT
        self.tracking = self.is_redirect_target = self.monitoring = False
        self.covers_all_nodes = self.dirty = False
        lane.own_setup.clear()
        lane.use_shared_links(clean)

    def hold_pushes(self) -> None:
        self._held_pushes = []

    def held_bytes(self) -> int:
        return sum([len(frame) for frame in self._held_pushes or []])

    def take_pushes(self) -> bytes:
        taken = b"".join(self._held_pushes or [])
        self._held_pushes = []
        return taken

    def release_pushes(self) -> None:
        held = self.take_pushes()
        self._held_pushes = None
        if held:
            self._deliver(held)

    def pushed(self, link: Link, frame: bytes) -> None:
        if link.subscribed:
            frame = self.subscriptions.translate(link, frame)
        if self._held_pushes is not None:
            self._held_pushes.append(frame)
        elif frame:
            self._deliver(frame)
        if self.subscriptions.evicted:
            self._disconnect("upstream ended one of its subscriptions")

    def lost(self, link: Link, cause: str) -> None:
        if link.input_ended and not link.is_idle():
            self._lane.follows_redirects = False
            self._disconnect("it left while blocked")
        # Only a disconnection tells a client that it may have missed messages.
        if self.tracking or self.is_redirect_target or link.monitoring or link.subscribed:
            self._disconnect(cause)
