"""Deletes keys along with their companions: given ones, or at a pace all that match a pattern."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial

from forebay.cache.rules import OWN_PREFIX
from forebay.rebuild.companions import COMPANION_PREFIX, companion_of
from forebay.resp.encoding import command, decode
from forebay.upstream.lane import Lane
from forebay.upstream.monitor import CLUSTER_NODES, own_slots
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
    topology: Topology,
    pattern: bytes,
    rate: int,
    dry_run: bool = False,
    wanted: Callable[[bytes], bool] = lambda key: True,
) -> AsyncIterator[list[bytes]]:
    """Yields the keys as it goes; first the companions, which may have outlived theirs."""
    companions = COMPANION_PREFIX + b"{*}" * topology.clustered + pattern
    step = min(max(rate // 10, 1), 500)
    for match in (companions, pattern):
        async for keys in (_scan if dry_run else _scan_until_still)(topology, match):
            if match is pattern:
                keys = [key for key in keys if not key.startswith(OWN_PREFIX) and wanted(key)]
            for start in range(0, len(keys), step):
                some = keys[start : start + step]
                if not dry_run:
                    await delete(topology, some)
                    await asyncio.sleep(len(some) / rate)
                yield some


async def _scan_until_still(topology: Topology, pattern: bytes) -> AsyncIterator[list[bytes]]:
    """A key that moves to a node that has been scanned is found by the next round."""
    layout = await _layout(topology)
    is_moving = b"[" in layout
    while True:
        async for keys in _scan(topology, pattern):
            yield keys
        before, layout = layout, await _layout(topology)
        if layout == before and not is_moving:
            return
        is_moving = False


async def _layout(topology: Topology) -> bytes:
    lane, layout = Lane(topology, topology.own_profile.apart(), NOBODY), b"%d" % topology.epoch
    for node in list(topology.primaries) if topology.clustered else []:
        layout += own_slots(await lane.call_node(node, CLUSTER_NODES))
    return layout


async def _scan(topology: Topology, pattern: bytes) -> AsyncIterator[list[bytes]]:
    lane = Lane(topology, topology.own_profile.apart(), NOBODY)
    for node in list(topology.primaries):
        async for keys in scan(partial(lane.call_node, node), pattern):
            yield keys
