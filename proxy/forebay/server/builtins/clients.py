"""The CLIENT commands that name, list and end clients. Links never show as clients."""

from collections.abc import Awaitable, Callable
from time import monotonic

from forebay.commands.slots import NO_SLOT
from forebay.resp.encoding import OK, bulk, command, decode, error, integer, pack, text
from forebay.resp.replies import first_error, integer_of, is_error
from forebay.resp.requests import parse_integer
from forebay.server.builtins.connection import BAD_NAME, is_valid_name
from forebay.server.builtins.fan_out import ask_primaries
from forebay.server.client import Client
from forebay.server.subscriptions import CHANNEL, PATTERN, SHARD
from forebay.upstream.node import LINK_NAME

FIRST_CLIENT_ID = 10**12  # far from upstream's own, which CLIENT LIST shows beside them


class ClientCommands:
    def __init__(self, clients: dict[int, Client]) -> None:
        self._clients = clients

    def handlers(self) -> dict[bytes, Callable[[Client, list[bytes]], Awaitable[bytes]]]:
        return {
            b"client|id": _id,
            b"client|setname": _set_name,
            b"client|getname": _get_name,
            b"client|setinfo": _set_info,
            b"client|info": _info,
            b"client|reply": _reply,
            b"client|capa": _capabilities,
            b"client|maint_notifications": _maintenance_notifications,
            b"client|list": self._list,
            b"client|kill": self._kill,
            b"client|unblock": self._unblock,
        }

    async def _list(self, client: Client, words: list[bytes]) -> bytes:
        reply = await client.lane.call(pack(words), NO_SLOT)
        if is_error(reply):
            return reply
        direct = decode(reply).splitlines(keepends=True)
        lines = [line for line in direct if b" name=%b " % LINK_NAME not in line]
        if len(words) > 3 and words[2].upper() == b"ID":
            wanted = (self._clients.get(parse_integer(word) or 0) for word in words[3:])
            lines += [_describe(other) for other in wanted if other is not None]
        else:
            lines += [_describe(other) for other in self._matching(words[2:])]
        return text(b"".join(lines), client.lane.profile.protocol)

    async def _kill(self, client: Client, words: list[bytes]) -> bytes:
        """Upstream goes first: it checks permission and syntax, and has clients of its own."""
        by_address_only = len(words) == 3
        filters = [b"ADDR", words[2]] if by_address_only else words[2:]
        doomed = self._matching(filters)
        options = dict(zip(map(bytes.upper, filters[::2]), filters[1::2], strict=False))
        if not by_address_only and options.get(b"SKIPME", b"yes").lower() != b"no":
            doomed = [other for other in doomed if other is not client]
        replies = await ask_primaries(client, pack([*words[:2], *filters, b"SKIPME", b"yes"]))
        if failure := first_error(replies):
            return failure
        for other in doomed:
            if other is client:
                client.closing = True
            else:
                other.disconnect("CLIENT KILL")
        killed = len(doomed) + sum(map(integer_of, replies))
        if by_address_only:
            return OK if killed else b"-ERR No such client\r\n"
        return integer(killed)

    async def _unblock(self, client: Client, words: list[bytes]) -> bytes:
        other = self._clients.get(parse_integer(words[2]) or 0)
        for node, link in other.lane.own_links.items() if other else []:
            if link.owes_replies() and link.allowance:
                frame = command(*words[:2], link.upstream_id, *words[3:])
                return await client.lane.call_node(node, frame)
        return await client.lane.call(pack(words), NO_SLOT)

    def _matching(self, filters: list[bytes]) -> list[Client]:
        pairs = list(zip(filters[::2], filters[1::2], strict=False))
        return [
            other
            for other in self._clients.values()
            if not other.closing and all(_matches(other, *pair) for pair in pairs)
        ]


def _matches(client: Client, name: bytes, wanted: bytes) -> bool:
    name = name.lower()
    facts = _facts(client)
    if name == b"type":
        return wanted.lower() == (b"pubsub" if client.own.subscriptions.any() else b"normal")
    if name == b"maxage":
        return int(facts[b"age"]) >= (parse_integer(wanted) or 0)
    return name == b"skipme" or facts.get(name) == wanted


def _facts(client: Client) -> dict[bytes, bytes]:
    own, profile, now = client.own, client.lane.profile, monotonic()
    states = {
        "O": own.monitoring,
        "P": own.subscriptions.any(),
        "b": client.lane.allowance > 0,
        "t": own.tracking,
        "e": b"no-evict" in client.lane.own_setup,
        "T": b"no-touch" in client.lane.own_setup,
    }
    facts: dict[str, bytes | int | str] = {
        "id": client.id,
        "addr": client.address("peername"),
        "laddr": client.address("sockname"),
        "fd": client.transport.get_extra_info("socket").fileno() if client.transport else -1,
        "name": client.name,
        "age": int(now - client.connected_at),
        "idle": int(now - client.active_at),
        "flags": "".join(flag for flag, on in states.items() if on) or "N",
        "db": profile.database,
        "sub": len(own.subscriptions.links[CHANNEL]),
        "psub": len(own.subscriptions.links[PATTERN]),
        "ssub": len(own.subscriptions.links[SHARD]),
        "multi": -1,
        # Clients' parsers require these, though they describe Redis's buffers.
        **dict.fromkeys(("qbuf", "qbuf-free", "argv-mem", "multi-mem", "rbs", "rbp", "obl"), 0),
        "oll": client.queue_length,
        "omem": client.unread(),
        "tot-mem": 0,
        "events": "r",
        "cmd": client.last_command or "NULL",
        "user": profile.credentials.login.user if profile.credentials else "default",
        "redir": client.redirects_to if own.tracking else -1,
        "resp": profile.protocol,
        "lib-name": client.library.get(b"lib-name", b""),
        "lib-ver": client.library.get(b"lib-ver", b""),
    }
    return {
        name.encode(): value if isinstance(value, bytes) else str(value).encode()
        for name, value in facts.items()
    }


def _describe(client: Client) -> bytes:
    return b" ".join(b"%b=%b" % fact for fact in _facts(client).items()) + b"\n"


async def _id(client: Client, words: list[bytes]) -> bytes:
    return integer(client.id)


async def _info(client: Client, words: list[bytes]) -> bytes:
    return text(_describe(client), client.lane.profile.protocol)


async def _set_name(client: Client, words: list[bytes]) -> bytes:
    if not is_valid_name(words[2]):
        return BAD_NAME
    client.name = words[2]
    return OK


async def _get_name(client: Client, words: list[bytes]) -> bytes:
    return bulk(client.name) if client.name else client.lane.profile.nil


async def _set_info(client: Client, words: list[bytes]) -> bytes:
    attribute = words[2].lower()
    if attribute not in (b"lib-name", b"lib-ver"):
        return error(b"ERR Unrecognized option '%b'" % words[2])
    if not is_valid_name(words[3]):
        return error(b"ERR %b cannot contain spaces, newlines or special characters." % words[2])
    client.library[attribute] = words[3]
    return OK


async def _reply(client: Client, words: list[bytes]) -> bytes:
    mode = words[2].upper()
    if mode not in (b"ON", b"OFF", b"SKIP"):
        return b"-ERR syntax error\r\n"
    if mode == b"SKIP":
        client.skip_next_reply = True
    else:
        client.replies_off = mode == b"OFF"
    client.muted = mode != b"ON"
    return OK


async def _capabilities(client: Client, words: list[bytes]) -> bytes:
    return OK  # the one capability is to follow redirects, which Forebay does for the client


async def _maintenance_notifications(client: Client, words: list[bytes]) -> bytes:
    # Always refused, because some clients insist on it for good after one OK.
    return error(b"ERR unknown subcommand '%b'. Try CLIENT HELP." % words[1])
