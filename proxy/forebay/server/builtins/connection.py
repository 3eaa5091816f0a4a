"""Commands that change who a client is, what it speaks and which database it is in."""

import asyncio
import re
from functools import partial
from time import monotonic

from forebay.commands.slots import NO_SLOT
from forebay.resp.encoding import OK, array, bulk, error, integer, mapping, pack
from forebay.resp.replies import elements, is_error
from forebay.resp.requests import parse_integer
from forebay.server.client import Client
from forebay.server.fallback import Fallback
from forebay.server.services import Handler
from forebay.upstream.endpoint import Credentials, Profile
from forebay.upstream.lane import Lane
from forebay.upstream.monitor import RETRY_SECONDS
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import NOBODY
from forebay.upstream.waiting import spawn, wait_for_event

BAD_NAME = b"-ERR Client names cannot contain spaces, newlines or special characters.\r\n"


def is_valid_name(name: bytes) -> bool:
    return re.fullmatch(rb"[!-~]*", name) is not None


async def hello(fallback: Fallback, client: Client, words: list[bytes]) -> bytes:
    profile = client.lane.profile
    protocol = parse_integer(words[1]) if len(words) > 1 else profile.protocol
    if protocol not in (2, 3):
        return await client.lane.call(pack(words[:2]), NO_SLOT)
    profile = profile.with_protocol(protocol)
    login: list[bytes] = []
    name, options = client.name, words[2:]
    while options:
        option = options[0].upper()
        if option == b"AUTH" and len(options) >= 3:
            login, options = options[:3], options[3:]
            profile = profile.with_credentials(Credentials(login[1], login[2]))
        elif option == b"SETNAME" and len(options) >= 2:
            name, options = options[1], options[2:]
            if not is_valid_name(name):
                return BAD_NAME
        else:
            return error(b"ERR Syntax error in HELLO option '%b'" % options[0])
    reply = await _switch(fallback, client, profile, [words[0], b"%d" % protocol, *login])
    if is_error(reply):
        return reply
    client.name = name
    described = elements(reply)
    ours = {bulk(b"id"): integer(client.id), bulk(b"mode"): bulk(b"standalone")}
    if client.topology.clustered:
        ours[bulk(b"role")] = bulk(b"master")
    for place in range(0, len(described), 2):
        described[place + 1] = ours.get(described[place], described[place + 1])
    return mapping(described, protocol)


async def auth(fallback: Fallback, client: Client, words: list[bytes]) -> bytes:
    if len(words) > 3:
        return b"-ERR syntax error\r\n"
    credentials = Credentials(words[1] if len(words) == 3 else b"default", words[-1])
    return await _switch(fallback, client, client.lane.profile.with_credentials(credentials), words)


async def select(fallback: Fallback, client: Client, words: list[bytes]) -> bytes:
    database = parse_integer(words[1])
    if database is None:
        return await client.lane.call(pack(words), NO_SLOT)
    return await _switch(fallback, client, client.lane.profile.with_database(database), words)


async def _switch(
    fallback: Fallback, client: Client, profile: Profile, words: list[bytes]
) -> bytes:
    """Upstream judges the command: on the client's own links, else on one that is already in the
    state asked for, where it changes nothing."""
    own_links = [link for link in client.lane.own_links.values() if not link.closed]
    if not own_links:
        reply, profile = await _ask_in_state(fallback, client, profile, words)
    for link in own_links:
        reply = await link.call(pack(words))
        if is_error(reply):
            if link is not own_links[0]:
                client.disconnect("the nodes disagree on its login or database")
            break
        link.profile = profile
    if not is_error(reply):
        client.set_profile(profile)
        await _lend_credentials(client)
    return reply


async def _ask_in_state(
    fallback: Fallback, client: Client, profile: Profile, words: list[bytes]
) -> tuple[bytes, Profile]:
    login = b"%b %d %b" % (words[0].upper(), profile.protocol, profile.scope)
    known = fallback.recall_login(login)
    if known is None or not client.topology.home.is_silent(monotonic()):
        reply = await Lane(client.topology, profile, NOBODY).call(pack(words), NO_SLOT)
        if not is_error(reply):
            fallback.remember_login(login, reply)
        elif not is_outage(reply):
            fallback.forget_login(login)
        if known is None or not is_outage(reply):
            return reply, profile
    if profile.credentials is client.lane.profile.credentials:
        return known, profile
    # The password may have been revoked since, while older links are still logged in with it.
    spawn(_confirm_login(client, profile, pack(words)))
    return known, profile.with_tag(b"unconfirmed")


async def _confirm_login(client: Client, profile: Profile, frame: bytes) -> None:
    while not client.left:
        reply = await Lane(client.topology, profile, NOBODY).call(frame, NO_SLOT)
        if not is_outage(reply):
            if is_error(reply):
                client.disconnect("upstream is back, and refuses its login")
            return
        await asyncio.sleep(RETRY_SECONDS)


async def _lend_credentials(client: Client) -> None:
    """With no password of its own, Forebay explores upstream as the first user to log in."""
    topology, credentials = client.topology, client.lane.profile.credentials
    if credentials is not None and topology.profile.credentials is None and topology.trouble:
        topology.own_profile = topology.profile.with_credentials(credentials)
        topology.reconsider()
        await wait_for_event(topology.refreshed, topology.context.timeout)


async def reset(client: Client, words: list[bytes]) -> bytes:
    client.own.release()
    client.own.take_pushes()
    client.own.watch_failed = False
    client.set_profile(client.topology.profile)
    client.name = b""
    client.redirects_to = 0
    client.replies_off = client.muted = False
    return b"+RESET\r\n"


async def quit_(client: Client, words: list[bytes]) -> bytes:
    client.closing = True
    return OK


async def ping_while_subscribed(client: Client, words: list[bytes]) -> bytes:
    if len(words) > 2:
        return b"-ERR wrong number of arguments for 'ping' command\r\n"
    return array([bulk(b"pong"), bulk(b"".join(words[1:]))])


def handlers(fallback: Fallback) -> dict[bytes, Handler]:
    return {
        b"hello": partial(hello, fallback),
        b"auth": partial(auth, fallback),
        b"select": partial(select, fallback),
        b"reset": reset,
        b"quit": quit_,
        b"ping": ping_while_subscribed,
    }
