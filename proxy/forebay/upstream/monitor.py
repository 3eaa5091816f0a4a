"""Probes one node: works its circuit breaker, and notices what Redis never announces."""

import asyncio
import logging
import re
from math import inf
from time import monotonic

from forebay.commands.slots import SLOT_COUNT
from forebay.resp.encoding import command
from forebay.resp.replies import is_error
from forebay.upstream.link import Link
from forebay.upstream.node import Node, info_field
from forebay.upstream.request import Call
from forebay.upstream.topology import Topology
from forebay.upstream.waiting import wait_for_event

log = logging.getLogger(__name__)

PROBE_SECONDS = 1.0
RETRY_SECONDS = 0.1

_ALL = [(0, SLOT_COUNT - 1)]
_INFO = command("INFO", "replication", "commandstats")
CLUSTER_NODES = command("CLUSTER", "NODES")
_SWAPS = re.compile(rb"^cmdstat_swapdb:calls=(\d+)", re.MULTILINE)
_MYSELF = re.compile(rb" myself,(\S+) (?:\S+ ){4}\S+(.*)")
_OWNED = re.compile(rb" (\d+)(?:-(\d+))?")
_LEAVING = re.compile(rb"\[(\d+)->-")


class Monitor:
    def __init__(self, topology: Topology, node: Node) -> None:
        self._topology = topology
        self._node = node
        self._link: Link | None = None
        self._state: tuple[bytes, ...] | None = None
        self._poked = asyncio.Event()
        self._agreed: tuple[int, bytes] | None = None
        node.on_trouble = self._poked.set

    async def run(self) -> None:
        node = self._node
        while not node.retired:
            self._poked.clear()
            node.probing_since = monotonic()
            failure = await self._probe()
            if failure and monotonic() - node.probing_since < node.context.timeout:
                failure = await self._probe()  # perhaps only that link was closed
            if failure and not node.retired:
                self._trip(failure)
            node.probing_since = inf
            closely = monotonic() < node.closely_watched_until
            pause = node.context.heartbeat if closely else PROBE_SECONDS
            await asyncio.sleep(min(pause, RETRY_SECONDS))
            if not node.down:
                await wait_for_event(self._poked, pause - RETRY_SECONDS)

    async def _probe(self) -> str:
        """Returns why the node did not answer, if it did not."""
        node, topology = self._node, self._topology
        link = self._link
        if link is None or link.closed or link.profile is not topology.own_profile:
            if link is not None:
                link.close("its credentials changed")
            link = self._link = node.open_link(topology.own_profile, None)
        era, sent_at = node.era, monotonic()
        calls = [
            Call(frame) for frame in ([_INFO, CLUSTER_NODES] if topology.clustered else [_INFO])
        ]
        for call in calls:
            link.send(call)
        replies = [await call.result for call in calls]
        failure = calls[-1].failure
        if not failure and not node.retired:
            self._recover()
            self._compare(replies, sent_at, era)
        return failure

    def _trip(self, cause: str) -> None:
        if not self._node.down:
            log.warning("upstream node is down: %s", cause)
        self._node.trip(cause)
        self._topology.choose_home()

    def _recover(self) -> None:
        if self._node.down:
            log.info("upstream node %s is back", self._node.label)
            self._node.down = ""
            self._topology.choose_home()
            self._topology.reconsider()

    def _compare(self, replies: list[bytes], sent_at: float, era: int) -> None:
        node, topology = self._node, self._topology
        if replies[0].startswith((b"-NOAUTH", b"-WRONGPASS")):
            topology.reconsider()
        if all(is_error(reply) for reply in replies):
            return
        role, slots = info_field(replies[0], b"role"), own_slots(replies[-1])
        state = (role, _found(_SWAPS, replies[0]), slots)
        known, self._state = self._state, state
        topology.set_leaving(node, [int(slot) for slot in _LEAVING.findall(slots)])
        was_primary, node.role = node.role == b"master", role
        demoted = was_primary and node.is_replica()
        if demoted or known not in (None, state):
            node.unsettle()
            topology.stale.set()
            if demoted and not topology.clustered:
                topology.redial()
            return
        if node.era != era or b"[" in slots or any(map(is_error, replies)):
            return
        if not topology.clustered or self._owns_what_it_is_sent(slots):
            node.settled_at = sent_at
        else:
            topology.stale.set()

    def _owns_what_it_is_sent(self, slots: bytes) -> bool:
        """The slot map may come from a node that has not heard of a move yet."""
        topology = self._topology
        if self._agreed != (topology.epoch, slots):
            owned = [(int(first), int(last or first)) for first, last in _OWNED.findall(slots)]
            if topology.count_slots(self._node, owned) < topology.count_slots(self._node, _ALL):
                return False
            self._agreed = (topology.epoch, slots)
        return True


def own_slots(nodes: bytes) -> bytes:
    """From the reply to CLUSTER NODES: the node's role and slots, moving ones included."""
    return _found(_MYSELF, nodes)


def _found(pattern: re.Pattern[bytes], reply: bytes) -> bytes:
    match = pattern.search(reply)
    return b"".join(match.groups()) if match else b""
