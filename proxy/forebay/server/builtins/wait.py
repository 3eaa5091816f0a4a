"""WAIT and WAITAOF count only the writes of their own link.

So the borrowed link first writes a key and deletes it. The replication stream is ordered, so a
replica that has this write has all of the client's too.
"""

import asyncio

from forebay.commands.blocking import blocking_time
from forebay.commands.slots import NO_SLOT, slot_tag
from forebay.resp.encoding import command, own_error, pack
from forebay.resp.replies import is_error
from forebay.server.builtins.fan_out import merge
from forebay.server.client import Client
from forebay.upstream.node import Node


async def wait(client: Client, words: list[bytes]) -> bytes:
    lane = client.lane
    lane.forget_former_primaries()
    client.own.acquire()
    client.own.release_pushes()
    lane.allowance = blocking_time(b"wait", words) or 0.0
    if not lane.written_to:
        return await lane.call(pack(words), NO_SLOT)
    waits = (_wait_on(client, node, pack(words)) for node in lane.written_to)
    return merge(b"agg_min", await asyncio.gather(*waits))


async def _wait_on(client: Client, node: Node, frame: bytes) -> bytes:
    slot = client.topology.slot_owned_by(node)
    key = b"forebay:wait" + slot_tag(slot)
    marked = await client.lane.call_node(node, command("SET", key, "", "PX", 1000))
    if is_error(marked):
        cause = marked[1:-2].decode(errors="replace")
        return own_error(f"WAIT must write the key forebay:wait first, but: {cause}")
    await client.lane.call_node(node, command("UNLINK", key))
    if client.left:  # it has no link of its own any more, and WAIT would block a shared one
        return own_error("the client left")
    return await client.lane.call_node(node, frame)
