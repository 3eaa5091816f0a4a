"""Subscribing, unsubscribing and MONITOR, on links of the client's own."""

import re

from forebay.commands.slots import slot_of
from forebay.resp.encoding import OK, pack
from forebay.resp.replies import first_error, is_error
from forebay.server.builtins.fan_out import ask_primaries
from forebay.server.client import Client
from forebay.server.subscriptions import CHANNEL, NODE_LOCAL_PREFIXES, PATTERN, SHARD
from forebay.upstream.link import Link
from forebay.upstream.node import Node


async def subscribe(client: Client, words: list[bytes]) -> bytes:
    verb, names = words[0].lower(), words[1:]
    kind, topology = verb.removesuffix(b"subscribe"), client.topology
    client.own.acquire()
    if kind == SHARD and topology.clustered:
        return await _by_slot(client, verb, names)
    main = _main_node(client)
    failure = await _exchange(client, main, verb, names)
    node_local = [name for name in names if _may_be_node_local(kind, name)]
    if node_local and topology.clustered and not failure:
        client.own.covers_all_nodes = True
        for node in list(topology.primaries):
            if node is not main and await _exchange(client, node, verb, node_local):
                client.disconnect("only some nodes took its subscription")
    return _acknowledgements(client) + failure


async def unsubscribe(client: Client, words: list[bytes]) -> bytes:
    verb = words[0].lower()
    kind = verb.removesuffix(b"unsubscribe")
    client.own.acquire()
    subscribed = client.own.subscriptions.links[kind]
    names = words[1:] or list(subscribed)
    if kind == SHARD and client.topology.clustered and names:
        return await _by_slot(client, verb, names)
    main = _main_node(client)
    for node, link in list(client.lane.own_links.items()):
        there = [name for name in names if link in subscribed.get(name, [])]
        if there and node is not main:
            await _exchange(client, node, verb, there)
    failure = await _exchange(client, main, verb, names)
    return _acknowledgements(client) + failure


async def _by_slot(client: Client, verb: bytes, names: list[bytes]) -> bytes:
    failure = b""
    for name in names:
        holders = client.own.subscriptions.links[SHARD].get(name)
        route = _node_of(client, holders[0]) if holders else int(slot_of(name))
        failure = failure or await _exchange(client, route, verb, [name])
    return _acknowledgements(client) + failure


def _acknowledgements(client: Client) -> bytes:
    # CLIENT REPLY OFF does not silence them, so they then go out as the pushes that they are.
    return b"" if client.muted else client.own.take_pushes()


def _main_node(client: Client) -> Node:
    subscriptions = client.own.subscriptions
    if subscriptions.main is None or not subscriptions.count(CHANNEL):
        subscriptions.main = client.lane.own_link(client.topology.home)
    return _node_of(client, subscriptions.main)


def _node_of(client: Client, link: Link) -> Node:
    owners = (node for node, own in client.lane.own_links.items() if own is link)
    return next(owners, client.topology.home)


def _may_be_node_local(kind: bytes, name: bytes) -> bool:
    if kind != PATTERN:
        return name.startswith(NODE_LOCAL_PREFIXES)
    literal = re.split(rb"[*?\[\\]", name, maxsplit=1)[0]
    return literal.startswith(NODE_LOCAL_PREFIXES) or any(
        prefix.startswith(literal) for prefix in NODE_LOCAL_PREFIXES
    )


async def _exchange(client: Client, route: Node | int, verb: bytes, names: list[bytes]) -> bytes:
    """Returns upstream's error, if any. Its acknowledgements come as pushes."""
    lane, subscriptions = client.lane, client.own.subscriptions
    subscriptions.awaited, subscriptions.awaited_verb = max(len(names), 1), verb
    frame = pack([verb, *names])
    lane.subscribing = True
    reply = await (
        lane.call(frame, route) if isinstance(route, int) else lane.call_node(route, frame)
    )
    lane.subscribing = False
    subscriptions.awaited = 0
    for link in lane.own_links.values():
        link.subscribed = subscriptions.counts.get(link, 0) > 0
    return reply if is_error(reply) else b""


async def monitor(client: Client, words: list[bytes]) -> bytes:
    own = client.own
    if own.monitoring:
        return b""  # as in Redis
    own.acquire()
    for node in client.topology.primaries:
        client.lane.own_link(node).monitoring = True
    if failure := first_error(await ask_primaries(client, pack(words))):
        for link in client.lane.own_links.values():
            link.monitoring = False
            link.close("MONITOR was refused")
        return failure
    own.monitoring = own.covers_all_nodes = True
    return OK


HANDLERS = {
    **{kind + b"subscribe": subscribe for kind in (CHANNEL, PATTERN, SHARD)},
    **{kind + b"unsubscribe": unsubscribe for kind in (CHANNEL, PATTERN, SHARD)},
    b"monitor": monitor,
}
