"""Fills a keyspace filter by a paced SCAN, and keeps it current over a BCAST link."""

import asyncio
import logging
import random
import secrets
from math import inf
from time import monotonic

from forebay.cache.rules import Rule, Rules
from forebay.coherence.keyspace import KeyspaceFilters, Mirror
from forebay.resp.encoding import ReplyError, command, decode
from forebay.sketches.bloom import ADDS_PER_TURN, BloomFilter, bits_needed
from forebay.upstream.endpoint import Profile
from forebay.upstream.link import Link
from forebay.upstream.node import Node
from forebay.upstream.scanning import literal_pattern, scan
from forebay.upstream.topology import Topology
from forebay.upstream.waiting import spawn, wait_for_event

log = logging.getLogger(__name__)

MIN_CAPACITY = 1 << 14
MAX_FILTER_BYTES = 64 * 1024 * 1024
REBUILD_SECONDS = 3600.0  # bounds how long a key that Redis created silently stays unknown
_STAGGER_SECONDS = 0.5
_MAX_RETRY_SECONDS = 60.0
_POLL_SECONDS = 0.05


class Feeds:
    """Runs one feed for each rule that wants a filter, on each primary."""

    def __init__(
        self, topology: Topology, filters: KeyspaceFilters, rules: Rules, max_age: float
    ) -> None:
        self._max_age = max_age
        self._topology = topology
        self._filters = filters
        self._rules = rules
        self._running: dict[tuple[Rule, Node], asyncio.Task[None]] = {}

    def tick(self, now: float) -> None:
        if not self._topology.known:
            return
        primaries = self._topology.primaries
        wanted = {(rule, node) for rule in self._rules.all if rule.bloom for node in primaries}
        for rule, node in self._running.keys() - wanted:
            self._running.pop((rule, node)).cancel()
            del self._filters.mirrors[rule][node]
            if not self._filters.mirrors[rule]:
                del self._filters.mirrors[rule]
        for rule, node in wanted:
            node.watch_closely(now)
            if (rule, node) not in self._running:
                mirror = self._filters.mirrors.setdefault(rule, {})[node] = Mirror(node)
                feed = _Feed(self._topology, self._filters, rule, mirror, self._max_age)
                self._running[rule, node] = spawn(feed.run())


class _Feed:
    def __init__(
        self,
        topology: Topology,
        filters: KeyspaceFilters,
        rule: Rule,
        mirror: Mirror,
        max_age: float,
    ) -> None:
        self._max_age = max_age
        self._topology = topology
        self._filters = filters
        self._rule = rule
        self._mirror = mirror
        self._node = mirror.node
        self._capacity = MIN_CAPACITY
        self._retry_seconds = 0.0

    async def run(self) -> None:
        while True:
            link = self._node.open_link(self._topology.own_profile.with_protocol(3), self._mirror)
            self._mirror.scope = link.profile.scope
            try:
                await self._follow(link)
            except* ReplyError as errors:
                if not self._retry_seconds:
                    log.warning(
                        "the keyspace filter for %r is off on %s: %s",
                        self._rule.label,
                        self._node.label,
                        errors.exceptions[0],
                    )
            finally:
                link.close("its filter is off")
            self._retry_seconds = min(self._retry_seconds * 2 + 0.1, _MAX_RETRY_SECONDS)
            await asyncio.sleep(self._retry_seconds)
            while self._node.down:
                await asyncio.sleep(_POLL_SECONDS)

    async def _follow(self, link: Link) -> None:
        tracking = command("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", self._rule.prefix)
        decode(await link.call(tracking))
        decode(await link.call(command("INFO", "replication")))  # the node's probe depends on it
        async with asyncio.TaskGroup() as group:
            group.create_task(self._beat(link))
            group.create_task(self._keep_filled(link.profile))
            group.create_task(self._check_permission(link))

    async def _check_permission(self, link: Link) -> None:
        """Where upstream would refuse the read, the filter must not answer nil."""
        while True:
            reply = await link.call(
                command("GET", self._rule.prefix + secrets.token_hex(8).encode())
            )
            if reply.startswith(b"-NOPERM"):
                raise ReplyError("its user may not read every key of the prefix")
            await asyncio.sleep(self._max_age / 2)

    async def _beat(self, link: Link) -> None:
        while True:
            # Redis broadcasts after the replies of a turn, so only a second PING proves that the
            # writes before the first have been announced.
            sent_at = monotonic()
            self._mirror.fence_wanted.clear()
            for _ in range(2):
                decode(await link.call(command("PING")))
            self._mirror.fenced_at = sent_at
            await wait_for_event(self._mirror.fence_wanted, self._rule.heartbeat())

    async def _keep_filled(self, profile: Profile) -> None:
        mirror, due = self._mirror, inf
        while True:
            current = mirror.filter if mirror.is_complete() else None
            needed = current is None or current.count > current.capacity or monotonic() > due
            if needed and self._node.settled_at > -inf:
                await asyncio.sleep(random.uniform(0, _STAGGER_SECONDS))
                await self._rebuild(profile)
                due = monotonic() + REBUILD_SECONDS * random.uniform(0.5, 1)
            await asyncio.sleep(_POLL_SECONDS)

    async def _rebuild(self, profile: Profile) -> None:
        link = self._node.open_link(profile.with_protocol(2), None)
        try:
            while not await self._scan(link):
                self._capacity *= 4
        finally:
            link.close("its scan is over")
            self._mirror.building = None

    async def _scan(self, link: Link) -> bool:
        """Returns False if the keys need a larger filter. The old one serves in the meantime."""
        mirror, node, rule = self._mirror, self._node, self._rule
        if bits_needed(self._capacity, rule.bloom_error_rate) > MAX_FILTER_BYTES * 8:
            self._capacity //= 4
            raise ReplyError(f"its keys need more than {MAX_FILTER_BYTES >> 20} MiB")
        era = node.era
        fresh = mirror.building = BloomFilter(self._capacity, rule.bloom_error_rate)
        async for keys in scan(link.call, literal_pattern(rule.prefix) + b"*"):
            for count, key in enumerate(keys, 1):
                fresh.add(key)
                if count % ADDS_PER_TURN == 0:
                    await asyncio.sleep(0)
            if mirror.building is not fresh or node.era != era:
                return True
            if fresh.count > fresh.capacity * 2 // 3:
                return False
        mirror.filter, mirror.era = fresh, era
        self._filters.generation += 1
        self._capacity = max(MIN_CAPACITY, fresh.count * 2)
        self._retry_seconds = 0.0
        return True
