"""WATCH holds only on the link that it was sent on. If EXEC would go elsewhere, it fails."""

from forebay.commands.slots import CROSSSLOT, MANY_SLOTS, NO_SLOT, common_slot
from forebay.resp.encoding import OK, command, is_own_error, pack
from forebay.server.client import Client


async def watch(client: Client, words: list[bytes]) -> bytes:
    own, lane = client.own, client.lane
    slot = int(common_slot(words[1:])) if client.topology.clustered else NO_SLOT
    if slot == MANY_SLOTS or (own.watching and slot != own.watched_slot):
        return CROSSSLOT
    own.acquire()
    reply = await lane.call(pack(words), slot)
    if reply == OK:
        link = lane.own_links[lane.last_node]
        if link not in own.watching:
            own.watching.append(link)
        own.watched_slot = slot
    elif is_own_error(reply):
        own.watch_failed = True
    return reply


async def unwatch(client: Client, words: list[bytes] | None = None) -> bytes:
    own = client.own
    for link in own.watching:
        if await link.call(command("UNWATCH")) != OK:
            own.dirty = True
    own.forget_watches()
    return OK


def is_watch_intact(client: Client, slot: int) -> bool:
    if client.own.watch_failed:
        return False
    link = client.lane.own_links.get(client.topology.owner(slot))
    return all(watching is link and not watching.closed for watching in client.own.watching)
