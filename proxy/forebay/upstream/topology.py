"""Which nodes there are, and which of them owns each slot."""

from asyncio import Event
from collections.abc import Callable
from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.commands.catalog import build_table
from forebay.commands.slots import NO_SLOT, SLOT_COUNT, slot_of
from forebay.upstream.context import Context
from forebay.upstream.endpoint import Endpoint, Profile
from forebay.upstream.node import Node

_REDIAL_SECONDS: Final = 10.0
_FORSAKEN_SECONDS: Final = 1.0


@final
class Topology:
    def __init__(self, context: Context, profile: Profile, seed: Endpoint) -> None:
        self.context = context
        self.profile = profile  # what a client starts with
        self.own_profile = profile  # what Forebay's own links use
        self.table = build_table(None)
        self.table_current = False
        self.known = False  # until then, it is not even certain whether upstream is a Cluster
        self.became_known = Event()
        self.trouble = ""  # why it is not known
        self.needs_password = False
        self.clustered = False
        self.epoch: i64 = 0  # rises whenever a command might take another route than before
        self.nodes: dict[str, Node] = {}
        self.retiring: list[Node] = []
        self.leaving: dict[int, Node] = {}  # slots whose keys are being moved, and from where
        self.stale = Event()
        self.refreshed = Event()  # set when the next refresh to begin has ended
        self.on_change: list[Callable[[], None]] = []
        self._replaced_at = float("-inf")
        self.home = self.node_at(seed)  # takes the commands that have no key
        self.primaries = [self.home]
        self.replicas: list[Endpoint] = []
        self._owners: list[Node | None] = []

    def slot_of(self, key: bytes) -> i64:
        return slot_of(key) if self.clustered else NO_SLOT

    def node_of(self, key: bytes) -> Node:
        return self.owner(self.slot_of(key))

    def owner(self, slot: i64) -> Node:
        if slot < 0 or not self.clustered:
            return self.home
        return self._owners[slot] or self.home

    def slot_owned_by(self, node: Node) -> i64:
        return self._owners.index(node) if node in self._owners else NO_SLOT

    def count_slots(self, node: Node, ranges: list[tuple[int, int]]) -> int:
        return sum([self._owners[first : last + 1].count(node) for first, last in ranges])

    def set_leaving(self, node: Node, slots: list[int]) -> None:
        others = {slot: source for slot, source in self.leaving.items() if source is not node}
        self.leaving = others | dict.fromkeys(slots, node)

    def note_leaving(self, slot: i64) -> None:
        if slot not in self.leaving:
            source = self.leaving[slot] = self.owner(slot)
            source.unsettle()

    def node_at(self, endpoint: Endpoint) -> Node:
        node = self.nodes.get(endpoint.label())
        if node is None:
            node = self.nodes[endpoint.label()] = Node(self.context, endpoint)
            node.on_replaced = self._replaced
        return node

    def set_primary(self, node: Node) -> None:
        """Upstream is this one server."""
        if node is self.home and not self.clustered:
            return
        for other in list(self.nodes.values()):
            if other is not node:
                self.retire(other)
        self.clustered = False
        self.home = node
        self.primaries = [node]
        self._changed()

    def set_owners(self, owners: list[Node | None]) -> None:
        if self.clustered and None in owners:
            # During a failover, a node can hear of the demotion before the promotion, and then
            # knows no owner. The old owner knows better.
            owners = [
                old if new is None and old is not None and not old.down else new
                for old, new in zip(self._owners, owners, strict=True)
            ]
        if self.clustered and owners == self._owners:
            return
        changed: set[Node | None] = set()
        for old, new in zip(self._owners, owners, strict=False):
            if old is not new:
                changed.add(old)
                changed.add(new)
        for node in changed:
            if node is not None:
                node.unsettle()
        self._owners = owners
        self.clustered = True
        self._list_primaries()

    def _list_primaries(self) -> None:
        # In the order of their slots, which is the same for every sidecar.
        owners = dict.fromkeys(self._owners)
        self.primaries = [node for node in owners if node is not None] or [self.home]
        self.choose_home()
        self._changed()

    def move_slot(self, slot: i64, node: Node) -> None:
        self.stale.set()
        if self.clustered and 0 <= slot < SLOT_COUNT and self._owners[slot] is not node:
            self.owner(slot).unsettle()
            node.unsettle()
            self._owners[slot] = node
            self.epoch += 1
            if node not in self.primaries:
                self._list_primaries()

    def choose_home(self) -> None:
        working = [node for node in self.primaries if not node.down] or self.primaries
        if working[0] is not self.home:
            self.home = working[0]
            self.epoch += 1

    def redial(self) -> None:
        """The one server was demoted, and its name may lead to its successor by now."""
        old = self.home
        self.retire(old)
        self.set_primary(self.node_at(old.endpoint))

    def _replaced(self, node: Node) -> None:
        """Older links must go, or a tracker could vouch for a server that nobody writes to."""
        node.unsettle()
        self.reconsider()
        now = monotonic()
        # A name that leads to several servers in turn must not cause endless redialling.
        if node is self.home and not self.clustered and now - self._replaced_at > _REDIAL_SECONDS:
            self._replaced_at = now
            self.redial()

    def retire(self, node: Node) -> None:
        """Its links finish what they hold, and close."""
        del self.nodes[node.label]
        node.retired = True
        self.set_leaving(node, [])
        node.unsettle()
        self.retiring.append(node)

    def tick(self, now: float) -> None:
        self.retiring = [node for node in self.retiring if node.links]
        for node in [*self.nodes.values(), *self.retiring]:
            node.tick(now)
            is_replaced = self.known and node.role == b"master" and node not in self.primaries
            if is_replaced and now - node.probing_since > _FORSAKEN_SECONDS:
                # Its clients cannot move on to the successor until it has answered them.
                node.close_links(f"{node.label} was replaced while it did not answer")

    def note_open_access(self) -> None:
        """Upstream has served a link that never logged in."""
        if self.needs_password:
            self.needs_password = False
            self.own_profile = self.profile
            self.stale.set()

    def reconsider(self) -> None:
        """Upstream may have become another server, with other commands."""
        self.table_current = False
        self.stale.set()

    def _changed(self) -> None:
        self.epoch += 1
        self.context.loop.call_soon(self.announce)

    def announce(self) -> None:
        for callback in self.on_change:
            callback()
