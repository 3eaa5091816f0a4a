"""Spreads the reads of a hot key that the local cache cannot hold, over replicas or over copies."""

import asyncio
import random
import re
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from forebay.cache.rules import Rule
from forebay.coherence.coherence import Coherence
from forebay.commands.slots import slot_tag
from forebay.origin.upkeep import ask
from forebay.rebuild.miss import Miss
from forebay.resp.encoding import NIL2, ReplyError, command, decode
from forebay.resp.replies import is_error, is_nil
from forebay.upstream.endpoint import READ_ONLY, Endpoint, Profile
from forebay.upstream.node import Node
from forebay.upstream.request import Callback
from forebay.upstream.waiting import spawn

MAX_RECENT_WRITES = 65536
MAX_COPYING = 256
_PATIENCE_SECONDS = 0.25
_REPLICA = re.compile(rb"^slave\d+:ip=(.*?),port=(\d+),state=online", re.MULTILINE)
_POSITION = re.compile(rb"master_replid:(\w+).*master_repl_offset:(\d+)", re.DOTALL)
_INFO = command("INFO", "replication")


class Spreader:
    def __init__(self, coherence: Coherence, rule: Rule, replicas: bool, copies: bool) -> None:
        self._coherence = coherence
        self._topology = coherence.topology
        self._rule = rule
        self._uses_replicas = replicas
        self._uses_copies = copies
        self._written: OrderedDict[bytes, float] = OrderedDict()
        self._forgot_write_at = -inf
        self._replicas: dict[Node, dict[Endpoint, _Replica]] = {}
        self._copying: set[tuple[bytes, bytes]] = set()
        self._used_at = -inf

    def written(self, key: bytes) -> None:
        now = self._written[key] = monotonic()
        self._written.move_to_end(key)
        while self._written:
            oldest = next(iter(self._written.values()))
            if len(self._written) <= MAX_RECENT_WRITES and oldest > now - self._rule.max_staleness:
                break
            self._forgot_write_at = self._written.popitem(last=False)[1]

    def spread(self, read: Miss, now: float) -> bool:
        coherence, key, floor = self._coherence, read.key, now - self._rule.max_staleness
        self._used_at = now
        last_write = max(self._written.get(key, self._forgot_write_at), coherence.blind_write_at)
        if last_write > floor or key in coherence.writing:
            return False
        owner = self._topology.node_of(key)
        fresh = [each.node for each in self._replicas.get(owner, {}).values() if each.at > floor]
        primaries = self._topology.primaries if self._uses_copies else [owner]
        node = random.choice([*primaries, *fresh])
        if node is owner or node.is_silent(now):
            return False
        profile = read.view.profile.with_protocol(2 if read.nil == NIL2 else 3)
        if node in fresh:
            link = node.shared_link(profile.with_tag(READ_ONLY * self._topology.clustered))
            link.send(Callback(read.frame, _SideRead(read, "replica_read", None).settle))
        else:
            copy = b"forebay:spread:" + slot_tag(self._topology.slot_owned_by(node)) + key
            make_copy = partial(self._start_copying, key, copy, node, profile)
            side = Callback(command("GET", copy), _SideRead(read, "copy_read", make_copy).settle)
            node.shared_link(profile).send(side)
        return True

    def _start_copying(self, key: bytes, copy: bytes, node: Node, profile: Profile) -> None:
        subject = (copy, profile.scope)
        if subject not in self._copying and len(self._copying) < MAX_COPYING:
            self._copying.add(subject)
            task = spawn(self._copy(key, copy, node, profile.with_protocol(2).apart()))
            task.add_done_callback(lambda _: self._copying.discard(subject))

    async def _copy(self, key: bytes, copy: bytes, node: Node, profile: Profile) -> None:
        """Its life runs on the clock of the node that holds it, from before the key was read."""
        topology = self._topology
        with suppress(ReplyError):
            seconds, micros = decode(await node.shared_link(profile).call(command("TIME")))
            script = "return {redis.call('PTTL', KEYS[1]), redis.call('GET', KEYS[1])}"
            ttl, value = await ask(topology, key, command("EVAL_RO", script, 1, key), profile)
            life = min(int(self._rule.max_staleness * 1000), ttl if ttl >= 0 else 2**62) - 1
            if value is not None and life > 0:
                ends = int(seconds) * 1000 + int(micros) // 1000 + life
                await ask(topology, copy, command("SET", copy, value, "PXAT", ends), profile)

    async def watch_replicas(self) -> None:
        try:
            while self._uses_replicas:
                await asyncio.sleep(self._rule.heartbeat())
                now, primaries = monotonic(), self._topology.primaries
                for primary in self._replicas.keys() - set(primaries):
                    self._keep(primary, [])
                    del self._replicas[primary]
                for replicas in self._replicas.values():
                    for replica in replicas.values():
                        replica.node.tick(now)
                if now - self._used_at < 10:
                    await asyncio.gather(
                        *(self._probe(each) for each in primaries if not each.down)
                    )
        finally:
            for primary in self._replicas:
                self._keep(primary, [])

    async def _probe(self, primary: Node) -> None:
        """A replica that has reached the primary's offset has every write made before asking."""
        profile, asked_at = self._topology.own_profile.apart(), monotonic()
        report = await primary.shared_link(profile).call(_INFO)
        listed = _REPLICA.findall(report)
        self._keep(
            primary, [Endpoint(ip.decode(), int(port), primary.endpoint.tls) for ip, port in listed]
        )
        if position := _POSITION.search(report):
            for replica in self._replicas[primary].values():
                replica.check(profile, position[1], int(position[2]), asked_at)

    def _keep(self, primary: Node, endpoints: list[Endpoint]) -> None:
        known = self._replicas.get(primary, {})
        for endpoint in known.keys() - set(endpoints):
            known[endpoint].node.close_links("it is no longer a replica")
        self._replicas[primary] = {
            endpoint: known.get(endpoint) or _Replica(Node(self._topology.context, endpoint))
            for endpoint in endpoints
        }


class _Replica:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.at = -inf  # it has every write made before this
        self._goals: list[tuple[int, float]] = []
        self._is_asked = False

    def check(self, profile: Profile, history: bytes, offset: int, asked_at: float) -> None:
        self._goals = [*self._goals[-3:], (offset, asked_at)]
        if not self._is_asked:
            self._is_asked = True
            spawn(self._ask(profile, history))

    async def _ask(self, profile: Profile, history: bytes) -> None:
        position = _POSITION.search(await self.node.shared_link(profile).call(_INFO))
        self._is_asked = False
        reached = int(position[2]) if position and position[1] == history else -1
        self.at = max((at for offset, at in self._goals if offset <= reached), default=-inf)


class _SideRead:
    """Anything but a value in time sends the read to its primary after all."""

    def __init__(self, read: Miss, event: str, on_nil: Callable[[], None] | None) -> None:
        self._read: Miss | None = read
        self._event = event
        self._on_nil = on_nil
        patience = min(read.rule.max_staleness, _PATIENCE_SECONDS)
        self._timer = asyncio.get_running_loop().call_later(patience, self.settle, b"-late")

    def settle(self, reply: bytes) -> None:
        read, self._read = self._read, None
        if read is None:
            return
        self._timer.cancel()
        found = not is_error(reply) and not is_nil(reply)
        if found:
            read.rule.counters.count_origin(self._event)
        elif self._on_nil and not is_error(reply):
            self._on_nil()
        read.return_from_aside(reply if found else None)
