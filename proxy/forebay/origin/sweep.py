"""Deletes keys along with their companions: given ones, or at a pace all that match a pattern."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from forebay.cache.rules import OWN_PREFIX
from forebay.rebuild.companions import COMPANION_PREFIX, companion_of
from forebay.resp.encoding import command, decode
from forebay.upstream.lane import Lane
from forebay.upstream.request import NOBODY, Call
from forebay.upstream.scanning import scan
from forebay.upstream.topology import Topology


async def delete(topology: Topology, keys: list[bytes]) -> None:
    """Raises ReplyError. The companion goes first, so that no load can land after the key went."""
    lane = Lane(topology, topology.own_profile.apart(), NOBODY)
    ordinary = [key for key in keys if not key.startswith(OWN_PREFIX)]
    for names in ([companion_of(key, topology.slot_of(key)) for key in ordinary], keys):
        calls = [Call(command("UNLINK", name)) for name in names]
        for call, name in zip(calls, names, strict=True):
            call.slot, call.writes, call.repeatable = topology.slot_of(name), True, True
            lane.send(call)
        for reply in [await call.result for call in calls]:
            decode(reply)


async def sweep(
    topology: Topology, pattern: bytes, rate: int, dry_run: bool = False
) -> AsyncIterator[list[bytes]]:
    """Yields the keys as it goes; first the companions, which may have outlived theirs."""
    companions = COMPANION_PREFIX + b"{*}" * topology.clustered + pattern
    step = min(max(rate // 10, 1), 500)
    for match in (companions, pattern):
        epoch = -1
        while epoch != topology.epoch:  # keys that moved meanwhile may have been passed over
            epoch = topology.epoch
            async for found in _scan(topology, match):
                keys = [
                    key for key in found if match is companions or not key.startswith(OWN_PREFIX)
                ]
                for start in range(0, len(keys), step):
                    some = keys[start : start + step]
                    if not dry_run:
                        await delete(topology, some)
                        await asyncio.sleep(len(some) / rate)
                    yield some


async def _scan(topology: Topology, pattern: bytes) -> AsyncIterator[list[bytes]]:
    lane = Lane(topology, topology.own_profile.apart(), NOBODY)
    for node in list(topology.primaries):
        async for keys in scan(partial(lane.call_node, node), pattern):
            yield keys
