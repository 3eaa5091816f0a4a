"""Commands that concern every primary, so that a Cluster looks like one server."""

import asyncio
import random
from collections.abc import Callable, Iterable

from forebay.commands.slots import NO_SLOT
from forebay.commands.spec import Spec
from forebay.resp.encoding import array, bulk, integer, pack
from forebay.resp.replies import elements, first_error, integer_of, is_error, is_nil
from forebay.server.client import Client
from forebay.server.subscriptions import payload

MAX_SCANNED_NODES = 1024

# Replication does not carry these, and a replica needs them once it is promoted.
_ALSO_ON_REPLICAS = (b"config|", b"acl|", b"script|load", b"script|flush", b"module|")
_NUMBERS: dict[bytes, Callable[[Iterable[int]], int]] = {
    b"agg_sum": sum,
    b"agg_min": min,
    b"agg_max": max,
    b"agg_logical_and": min,
    b"agg_logical_or": max,
}


async def ask_primaries(client: Client, frame: bytes) -> list[bytes]:
    primaries = client.topology.primaries
    return await asyncio.gather(*(client.lane.call_node(node, frame) for node in primaries))


async def on_every_node(client: Client, spec: Spec, frame: bytes) -> bytes:
    topology = client.topology
    if spec.name in (b"client|unpause", b"script|kill", b"function|kill", b"function|stats"):
        client.own.acquire()  # on a shared link it would queue behind what it is meant to end
    if spec.merge == b"special":  # a report on one server, such as MEMORY STATS
        return await client.lane.call(frame, NO_SLOT)
    replies = await ask_primaries(client, frame)
    if spec.name.startswith(_ALSO_ON_REPLICAS) and first_error(replies) is None:
        replicas = map(topology.node_at, topology.replicas)
        await asyncio.gather(*(client.lane.call_node(node, frame) for node in replicas))
    if spec.name.startswith(b"module|"):
        topology.reconsider()
    return merge(spec.merge, replies)


def merge(policy: bytes, replies: list[bytes]) -> bytes:
    if policy == b"one_succeeded":
        # "Nothing is running here" is the least telling of the errors.
        return min(replies, key=lambda reply: (is_error(reply), reply.startswith(b"-NOTBUSY")))
    if failure := first_error(replies):
        return failure
    first = replies[0]
    if len(replies) == 1:
        return first
    if policy in _NUMBERS:
        if first.startswith(b":"):
            return integer(_NUMBERS[policy](map(integer_of, replies)))
        return array([merge(policy, list(column)) for column in _columns(replies)])
    if policy == b"sum_by_name":
        merged = [
            merge(b"agg_sum", list(column)) if place % 2 else column[0]
            for place, column in enumerate(_columns(replies))
        ]
        return first[: first.index(b"\n") + 1] + b"".join(merged)
    if policy in (b"concatenate", b"union"):
        found = [element for reply in replies for element in elements(reply)]
        return array(list(dict.fromkeys(found)) if policy == b"union" else found, first[:1])
    return first


def _columns(replies: list[bytes]) -> Iterable[tuple[bytes, ...]]:
    return zip(*map(elements, replies), strict=True)


async def scan(client: Client, words: list[bytes]) -> bytes:
    """The cursor's remainder says which primary is being scanned; the rest is that node's own."""
    if not words[1].isdigit() or len(words[1]) > 20:
        return b"-ERR invalid cursor\r\n"
    primaries = client.topology.primaries
    cursor, place = divmod(int(words[1]), MAX_SCANNED_NODES)
    if place >= len(primaries):
        cursor, place = 0, len(primaries) - 1
    reply = await client.lane.call_node(
        primaries[place], pack([words[0], b"%d" % cursor, *words[2:]])
    )
    if is_error(reply):
        return reply
    reached, keys = elements(reply)
    cursor = int(payload(reached))
    if cursor == 0:
        place = (place + 1) % len(primaries)
    return array([bulk(b"%d" % (cursor * MAX_SCANNED_NODES + place)), keys])


async def random_key(client: Client, words: list[bytes]) -> bytes:
    replies = await ask_primaries(client, pack(words))
    keys = [reply for reply in replies if not is_nil(reply)]
    return first_error(replies) or random.choice(keys or replies)


HANDLERS = {b"scan": scan, b"randomkey": random_key}
