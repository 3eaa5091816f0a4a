"""Finds out what upstream is, and keeps the topology current."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from forebay.commands.catalog import build_table
from forebay.commands.slots import SLOT_COUNT
from forebay.resp.encoding import ReplyError, command, decode
from forebay.resp.replies import elements, is_error
from forebay.upstream.endpoint import Endpoint
from forebay.upstream.link import Link
from forebay.upstream.monitor import RETRY_SECONDS, Monitor
from forebay.upstream.node import Node
from forebay.upstream.request import Call
from forebay.upstream.topology import Topology
from forebay.upstream.waiting import spawn, wait_for_event

log = logging.getLogger(__name__)

_HEAD_START_SECONDS = 0.2  # before the next candidate is asked as well
_NOT_NOW = (b"-NOAUTH", b"-WRONGPASS", b"-LOADING", b"-BUSY", b"-DENIED", b"-ERR max number")


class Discovery:
    def __init__(
        self,
        topology: Topology,
        seeds: Callable[[], Awaitable[list[Endpoint]]],
        refresh_seconds: float,
    ) -> None:
        self._topology = topology
        self._seeds = seeds
        self._refresh_seconds = refresh_seconds
        self._monitored: set[Node] = set()

    async def run(self) -> None:
        topology = self._topology
        while True:
            topology.stale.clear()
            done, topology.refreshed = topology.refreshed, asyncio.Event()
            try:
                await self._refresh()
                topology.known, topology.trouble = True, ""
                topology.became_known.set()
            except ReplyError as error:
                if str(error) != topology.trouble:
                    log.warning("upstream is not available: %s", error)
                topology.trouble = str(error)
            self.tick(monotonic())
            done.set()
            topology.announce()
            await asyncio.sleep(RETRY_SECONDS)
            if topology.known or topology.needs_password:
                await wait_for_event(topology.stale, self._refresh_seconds)

    def tick(self, now: float) -> None:
        topology = self._topology
        if not topology.known:
            return
        for node in topology.nodes.values():
            if node not in self._monitored:
                self._monitored.add(node)
                spawn(Monitor(topology, node).run())
        for node in list(self._monitored):
            if node.retired:
                self._monitored.remove(node)
            elif node in topology.primaries:
                if node.is_silent(now):
                    topology.stale.set()
            elif node.down or not node.is_in_use():
                topology.retire(node)

    async def _refresh(self) -> None:
        topology = self._topology
        candidates = await self._seeds()
        several_seeds = len(candidates) > 1
        if topology.clustered:
            members = [node for node in topology.primaries if not node.down]
            random.shuffle(members)
            candidates = [node.endpoint for node in members] + candidates
        elif topology.known and candidates == [topology.home.endpoint] and topology.table_current:
            return
        endpoint, slots, commands = await self._ask_in_turn(list(dict.fromkeys(candidates)))
        if commands is not None:
            described = None if is_error(commands) else map(decode, elements(commands))
            topology.table = build_table(described)
            topology.table_current = True
            if is_error(commands):
                log.warning("upstream refuses COMMAND, so most commands count as writes")
        if is_error(slots) and (several_seeds or topology.clustered):
            raise ReplyError(f"{endpoint.label()} is not a node of a Cluster: {_text(slots)}")
        if is_error(slots):
            topology.set_primary(topology.node_at(endpoint))
        else:
            self._apply_slots(decode(slots), endpoint)

    async def _ask_in_turn(
        self, candidates: list[Endpoint]
    ) -> tuple[Endpoint, bytes, bytes | None]:
        """The first answer wins, so a frozen candidate costs only its head start."""
        asking: set[asyncio.Task[tuple[Endpoint, bytes, bytes | None]]] = set()
        failure: BaseException = ReplyError("no address to try")
        try:
            while candidates or asking:
                if candidates:
                    asking.add(asyncio.create_task(self._ask(candidates.pop(0))))
                done, asking = await asyncio.wait(
                    asking, timeout=_HEAD_START_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in sorted(done, key=lambda task: task.exception() is not None):
                    if (error := task.exception()) is None:
                        return task.result()
                    failure = error
            raise failure
        finally:
            for task in asking:
                task.cancel()

    async def _ask(self, endpoint: Endpoint) -> tuple[Endpoint, bytes, bytes | None]:
        topology = self._topology
        node = topology.nodes.get(endpoint.label())
        is_member = topology.known and node in topology.primaries
        if node is None or not is_member:
            node = Node(topology.context, endpoint)
        link = node.shared_link(topology.own_profile)
        try:
            async with asyncio.timeout(topology.context.timeout):
                slots = await self._call(link, command("CLUSTER", "SLOTS"))
                if is_error(slots) and await self._is_cluster_node(link, slots):
                    raise ReplyError(f"{node.label} refuses CLUSTER SLOTS: {_text(slots)}")
                if topology.table_current:
                    return endpoint, slots, None
                return endpoint, slots, await self._call(link, command("COMMAND"))
        except TimeoutError:
            timeout = topology.context.timeout
            raise ReplyError(f"{node.label} did not answer within {timeout:g} s") from None
        finally:
            if not is_member:
                link.close("it has served its purpose")

    async def _is_cluster_node(self, link: Link, refusal: bytes) -> bool:
        if b"cluster support disabled" in refusal:
            return False
        return b"$4\r\nmode\r\n$7\r\ncluster\r\n" in await self._call(link, command("HELLO"))

    async def _call(self, link: Link, frame: bytes) -> bytes:
        call = Call(frame)
        link.send(call)
        reply = await call.result
        if call.failure:
            raise ReplyError(call.failure)
        if link.profile.credentials is None:
            topology = self._topology
            topology.needs_password = reply.startswith(b"-NOAUTH")
            if topology.needs_password and not topology.known:
                # The first login goes here; the first seed may be down, or be a Sentinel.
                topology.set_primary(topology.node_at(link.endpoint))
        if link.refusal or reply.startswith(_NOT_NOW):
            raise ReplyError(f"{link.endpoint.label()} said: {_text(reply)}")
        return reply

    def _apply_slots(self, ranges: list[Any], asked: Endpoint) -> None:
        owners: list[Node | None] = [None] * SLOT_COUNT
        replicas: dict[Endpoint, None] = {}
        for first, last, *servers in ranges:
            primary, *others = [
                Endpoint(
                    asked.host if host in (None, b"", b"?") else host.decode(), port, asked.tls
                )
                for host, port, *_ in servers
            ]
            replicas.update(dict.fromkeys(others))
            if primary.port:
                owners[first : last + 1] = [self._topology.node_at(primary)] * (last + 1 - first)
        self._topology.replicas = list(replicas)
        self._topology.set_owners(owners)


def _text(error: bytes) -> str:
    return error[1:-2].decode(errors="replace")
