"""CLIENT commands whose state lives upstream, on links that the client then keeps to itself."""

from collections.abc import Awaitable, Callable

from forebay.commands.slots import NO_SLOT
from forebay.resp.encoding import OK, bulk, command, integer, mapping, pack
from forebay.resp.replies import elements, first_error, is_error
from forebay.resp.requests import parse_integer
from forebay.server.builtins.fan_out import ask_primaries
from forebay.server.client import Client

_NO_SUCH_TARGET = b"-ERR The client ID you want redirect to does not exist\r\n"


class TrackingCommands:
    def __init__(self, clients: dict[int, Client]) -> None:
        self._clients = clients

    def handlers(self) -> dict[bytes, Callable[[Client, list[bytes]], Awaitable[bytes]]]:
        return {
            b"client|tracking": self._tracking,
            b"client|caching": _caching,
            b"client|getredir": _get_redirect,
            b"client|trackinginfo": _tracking_info,
            b"client|no-evict": _switch,
            b"client|no-touch": _switch,
        }

    async def _tracking(self, client: Client, words: list[bytes]) -> bytes:
        own, lane = client.own, client.lane
        place = _redirect_place(words)
        number = parse_integer(words[place]) if place else None
        target = self._clients.get(number or 0)
        if number is not None and target is None and client.topology.clustered:
            return _NO_SUCH_TARGET  # upstream's ids mean something on one node only
        own.acquire()
        for done, node in enumerate(list(client.topology.primaries)):
            if target is not None:
                target.own.acquire()
                target.own.is_redirect_target = target.own.covers_all_nodes = True
                link = target.lane.own_link(node)
                if not link.upstream_id:
                    await link.call(command("CLIENT", "ID"))  # the link's own is then answered
                words[place] = b"%d" % link.upstream_id
            reply = await lane.call_node(node, pack(words))
            if is_error(reply):
                if done:
                    client.disconnect("only some nodes would track its keys")
                return reply
            own.dirty = True
        own.tracking = words[2].upper() == b"ON"
        own.covers_all_nodes = own.covers_all_nodes or own.tracking
        client.redirects_to = (number or 0) if own.tracking else 0
        lane.own_setup.pop(b"tracking", None)
        if own.tracking and target is None:
            lane.own_setup[b"tracking"] = pack(words)
        return OK


def _redirect_place(words: list[bytes]) -> int:
    place = 3
    while place < len(words) - 1:
        option = words[place].upper()
        if option == b"REDIRECT":
            return place + 1
        place += 2 if option == b"PREFIX" else 1
    return 0


async def _caching(client: Client, words: list[bytes]) -> bytes:
    # Which node the next command goes to is not known yet. Tracking more than was asked is
    # harmless, so a YES may linger on the other nodes, but a NO must not.
    replies = await ask_primaries(client, pack(words))
    if client.topology.clustered and words[2].upper() == b"NO":
        await ask_primaries(client, command("PING"))
    return first_error(replies) or OK


async def _get_redirect(client: Client, words: list[bytes]) -> bytes:
    reply = await client.lane.call(pack(words), NO_SLOT)
    return integer(client.redirects_to) if client.redirects_to and not is_error(reply) else reply


async def _tracking_info(client: Client, words: list[bytes]) -> bytes:
    reply = await client.lane.call(pack(words), NO_SLOT)
    if is_error(reply) or not client.redirects_to:
        return reply
    described = elements(reply)
    described[described.index(bulk(b"redirect")) + 1] = integer(client.redirects_to)
    return mapping(described, client.lane.profile.protocol)


async def _switch(client: Client, words: list[bytes]) -> bytes:
    lane = client.lane
    client.own.acquire()
    reply = await lane.call(pack(words), NO_SLOT)
    if is_error(reply):
        return reply
    for node in list(lane.own_links):
        if node is not lane.last_node:
            await lane.own_link(node).call(pack(words))
    client.own.dirty = True
    if words[2].upper() == b"ON":
        lane.own_setup[words[1].lower()] = pack(words)
    else:
        lane.own_setup.pop(words[1].lower(), None)
    return reply
