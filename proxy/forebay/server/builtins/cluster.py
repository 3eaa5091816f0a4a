"""What a cluster-mode client sees: one node, at the address it dialled, that owns every slot."""

import hashlib

from forebay.commands.slots import NO_SLOT, SLOT_COUNT
from forebay.resp.encoding import OK, array, bulk, decode, integer, mapping, own_error, pack, text
from forebay.resp.replies import is_error
from forebay.resp.requests import parse_integer
from forebay.server.client import Client

_LAST_SLOT = SLOT_COUNT - 1


async def cluster(client: Client, words: list[bytes]) -> bytes:
    subcommand, protocol = words[1].lower(), client.lane.profile.protocol
    host, port = client.host_and_port("sockname")
    name = hashlib.sha1(b"%b:%d" % (host, port), usedforsecurity=False).hexdigest().encode()
    bounds = [integer(0), integer(_LAST_SLOT)]
    match subcommand:
        case b"myid" | b"myshardid":
            return bulk(name)
        case b"slots":
            node = array([bulk(host), integer(port), bulk(name), mapping([], protocol)])
            return array([array([*bounds, node])])
        case b"shards":
            shard = [bulk(b"slots"), array(bounds), bulk(b"nodes")]
            node = _shard_node(name, host, port, protocol)
            return array([mapping([*shard, array([node])], protocol)])
        case b"nodes":
            line = b"%b %b:%d@0 myself,master - 0 0 1 connected 0-%d\n"
            return text(line % (name, host, port, _LAST_SLOT), protocol)
        case b"replicas" | b"slaves" | b"links":
            return array([])
        case b"info":
            return await _info(client, words)
        case b"keyslot" | b"help":
            return await client.lane.call(pack(words), NO_SLOT)
        case b"countkeysinslot" | b"getkeysinslot" if len(words) > 2:
            return await client.lane.call(pack(words), (parse_integer(words[2]) or 0) % SLOT_COUNT)
    return own_error("cluster administration cannot go through a proxy; send it to a node directly")


def _shard_node(name: bytes, host: bytes, port: int, protocol: int) -> bytes:
    facts = {
        b"id": bulk(name),
        b"port": integer(port),
        b"ip": bulk(host),
        b"endpoint": bulk(host),
        b"role": bulk(b"master"),
        b"replication-offset": integer(0),
        b"health": bulk(b"online"),
    }
    return mapping([part for key, fact in facts.items() for part in (bulk(key), fact)], protocol)


async def _info(client: Client, words: list[bytes]) -> bytes:
    reply = await client.lane.call(pack(words), NO_SLOT)
    if is_error(reply):
        return reply
    lines = [
        line.partition(b":")[0] + b":1"
        if line.startswith((b"cluster_known_nodes:", b"cluster_size:"))
        else line
        for line in decode(reply).splitlines()
    ]
    return text(b"\r\n".join([*lines, b""]), client.lane.profile.protocol)


async def _accept(client: Client, words: list[bytes]) -> bytes:
    return OK


HANDLERS = {b"cluster": cluster, b"asking": _accept, b"readonly": _accept, b"readwrite": _accept}
