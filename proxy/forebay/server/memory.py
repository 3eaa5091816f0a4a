"""One budget for all that is buffered for clients.

Nothing is accounted as it moves. Bytes are only counted as they come in, and everything is added
up again when they could have filled the room that was left.
"""

from operator import itemgetter
from time import monotonic
from typing import Final, final

from forebay.server.client import Client
from forebay.server.gate import Gate
from forebay.upstream.link import Link
from forebay.upstream.topology import Topology

_RECOUNTS_PER_BUDGET: Final = 32  # which also bounds by how much it can be overshot
_HARMLESS_BYTES: Final = 16 * 1024


@final
class Buffers:
    def __init__(
        self, limit: int, topology: Topology, clients: dict[int, Client], gate: Gate
    ) -> None:
        self._limit = limit
        self._topology = topology
        self._clients = clients
        self._gate = gate
        topology.context.recount = self.recount
        topology.context.max_buffers = limit

    def recount(self) -> int:
        """Frees the largest holders until the rest fits, and returns the size of that."""
        topology, limit = self._topology, self._limit
        holders: list[tuple[int, Client | Link]] = []
        for client in self._clients.values():
            holders.append((client.buffered(), client))
        for node in [*topology.nodes.values(), *topology.retiring]:
            holders += [(int(link.buffered()), link) for link in node.links]
        context = topology.context
        total = int(context.bytes_in_flight) + sum([size for size, _ in holders])
        if total > limit:
            for size, holder in sorted(holders, key=itemgetter(0), reverse=True):
                if total <= limit or size <= _HARMLESS_BYTES:
                    break
                total -= size
                self._free(holder, size)
        context.is_tight = total > limit // 2
        room = (limit if context.is_tight else limit // 2) - total
        context.bytes_until_recount = max(room, limit // _RECOUNTS_PER_BUDGET)
        return total

    def tick(self, now: float) -> None:
        if self._topology.context.is_tight:
            self.recount()

    def _free(self, holder: Client | Link, size: int) -> None:
        cause = f"buffers are full: limits.max_buffers is {self._limit >> 20} MiB"
        self._topology.context.count_error("slow_client")
        tally = self._gate.audit.buffers
        if isinstance(holder, Link):
            holder.shed_reply(cause)
            if tally.add(monotonic()):
                tally.log({"node": holder.endpoint.label(), "bytes": size})
        else:
            self._gate.note(tally, holder, {"bytes": size})
            holder.evict(cause)
