"""The keyspace filters: for each rule with `bloom`, and each node, which keys exist there."""

from asyncio import Event
from typing import final

from mypy_extensions import i64

from forebay.cache.rules import Rule
from forebay.coherence.tracker import invalidated_keys
from forebay.sketches.bloom import BloomFilter
from forebay.upstream.link import Link, Listener
from forebay.upstream.node import Node
from forebay.upstream.topology import Topology


@final
class Mirror(Listener):
    """Holds every key of one prefix that existed on the node when its last fence was sent.

    A push does not say whether its key was created or deleted, so every one is added.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self.scope = b""  # of the user who feeds it, and whom alone it serves
        self.filter: BloomFilter | None = None  # set only when complete
        self.building: BloomFilter | None = None
        self.era: i64 = -1  # the node's, from before the scan began
        self.fenced_at = float("-inf")
        self.fence_wanted = Event()

    def is_complete(self) -> bool:
        return self.filter is not None and self.era == self.node.era

    def says_absent(self, key: bytes, floor: float, blind_write_at: float) -> bool:
        complete = self.filter
        if complete is None or self.era != self.node.era:
            return False
        if self.fenced_at <= floor or self.node.settled_at <= floor:
            return False
        if self.fenced_at <= blind_write_at:
            self.fence_wanted.set()
            return False
        return not complete.may_hold(key)

    def add(self, key: bytes) -> None:
        if self.filter is not None:
            self.filter.add(key)
        if self.building is not None:
            self.building.add(key)

    def forget(self) -> None:
        self.filter = self.building = None

    def pushed(self, link: Link, frame: bytes) -> None:
        keys = invalidated_keys(frame)
        if keys is None:
            self.forget()  # not "empty": a reload or a resync brings keys unannounced
            return
        for key in keys:
            self.add(key)

    def lost(self, link: Link, cause: str) -> None:
        self.forget()
        self.fenced_at = float("-inf")


@final
class KeyspaceFilters:
    def __init__(self, topology: Topology) -> None:
        self.mirrors: dict[Rule, dict[Node, Mirror]] = {}
        self.generation = 0  # rises with every scan that is completed
        self._topology = topology

    def says_absent(
        self, rule: Rule, key: bytes, scope: bytes, now: float, blind_write_at: float
    ) -> bool:
        mirror = self._mirror(rule, key)
        if mirror is None or scope != mirror.scope:
            return False
        return mirror.says_absent(key, now - rule.max_staleness, blind_write_at)

    def add(self, rule: Rule, key: bytes) -> None:
        mirror = self._mirror(rule, key)
        if mirror is not None:
            mirror.add(key)

    def is_complete(self, rule: Rule) -> bool:
        mirrors = self.mirrors.get(rule, {})
        primaries = self._topology.primaries
        return all(node in mirrors and mirrors[node].is_complete() for node in primaries)

    def _mirror(self, rule: Rule, key: bytes) -> Mirror | None:
        mirrors = self.mirrors.get(rule)
        return None if mirrors is None else mirrors.get(self._topology.node_of(key))
