"""HELLO, AUTH and SELECT: who a client is, what it speaks and which database it is in."""

import asyncio
from time import monotonic

from forebay.commands.slots import NO_SLOT
from forebay.identity.logins import LoginError, Logins
from forebay.resp.encoding import OK, bulk, error, integer, mapping, own_error, pack
from forebay.resp.replies import elements, is_error
from forebay.resp.requests import parse_integer
from forebay.server.builtins.connection import BAD_NAME, is_valid_name
from forebay.server.client import Client
from forebay.server.fallback import Fallback
from forebay.server.gate import Gate
from forebay.server.services import Handler
from forebay.upstream.endpoint import Credentials, Login, Profile
from forebay.upstream.lane import Lane
from forebay.upstream.monitor import RETRY_SECONDS
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import NOBODY
from forebay.upstream.waiting import spawn, wait_for_event

_MAX_USERS_TRIED = 16
_HELLO_NEEDS_AUTH = b"-NOAUTH HELLO must be called with AUTH, or after it\r\n"


class LoginCommands:
    def __init__(self, gate: Gate, logins: Logins, fallback: Fallback) -> None:
        self._gate = gate
        self._logins = logins
        self._fallback = fallback
        self._lent: set[bytes] = set()

    def handlers(self) -> dict[bytes, Handler]:
        return {b"hello": self._hello, b"auth": self._auth, b"select": self._select}

    async def _hello(self, client: Client, words: list[bytes]) -> bytes:
        profile = client.lane.profile
        protocol = parse_integer(words[1]) if len(words) > 1 else profile.protocol
        if protocol not in (2, 3):
            return await client.lane.call(pack(words[:2]), NO_SLOT)
        login: list[bytes] = []
        name, options = client.name, words[2:]
        while options:
            option = options[0].upper()
            if option == b"AUTH" and len(options) >= 3:
                login, options = options[:3], options[3:]
            elif option == b"SETNAME" and len(options) >= 2:
                name, options = options[1], options[2:]
                if not is_valid_name(name):
                    return BAD_NAME
            else:
                return error(b"ERR Syntax error in HELLO option '%b'" % options[0])
        if self._gate.checks_logins:
            if login and (verdict := await self._log_in_here(client, login[2])) != OK:
                return verdict
            if client.standing.grant is None:
                return _HELLO_NEEDS_AUTH
            login = []
        elif login:
            profile = profile.with_credentials(Credentials(Login(login[1], login[2])))
        hello = [words[0], b"%d" % protocol, *login]
        reply = await self._switch(client, profile.with_protocol(protocol), hello)
        if is_error(reply):
            return reply
        client.name = name
        return _as_own_greeting(client, reply)

    async def _auth(self, client: Client, words: list[bytes]) -> bytes:
        if len(words) > 3:
            return b"-ERR syntax error\r\n"
        if self._gate.checks_logins:
            return await self._log_in_here(client, words[-1])
        credentials = Credentials(Login(words[1] if len(words) == 3 else b"default", words[-1]))
        return await self._switch(client, client.lane.profile.with_credentials(credentials), words)

    async def _select(self, client: Client, words: list[bytes]) -> bytes:
        database = parse_integer(words[1])
        if database is None:
            return await client.lane.call(pack(words), NO_SLOT)
        return await self._switch(client, client.lane.profile.with_database(database), words)

    async def _log_in_here(self, client: Client, secret: bytes) -> bytes:
        try:
            client.standing.grant = await self._logins.check(secret)
        except LoginError as refusal:
            self._gate.note(self._gate.audit.login, client, {"reason": str(refusal)})
            return error(b"WRONGPASS forebay: " + str(refusal).encode())
        if client.topology.needs_password:
            return own_error("upstream asks for a password, which [credentials] has to hold")
        return OK

    async def _switch(self, client: Client, profile: Profile, words: list[bytes]) -> bytes:
        """Upstream judges the command: on the client's own links, else on one that is already in
        the state asked for, where it changes nothing."""
        own_links = [link for link in client.lane.own_links.values() if not link.closed]
        if not own_links:
            reply, profile = await self._ask_in_state(client, profile, words)
        for link in own_links:
            reply = await link.call(pack(words))
            if is_error(reply):
                if link is not own_links[0]:
                    client.disconnect("the nodes disagree on its login or database")
                break
            link.profile = profile
        if not is_error(reply):
            client.set_profile(profile)
            await self._lend_credentials(client)
        elif reply.startswith(b"-WRONGPASS"):
            self._gate.note(self._gate.audit.login, client, {"reason": "upstream refused it"})
        return reply

    async def _ask_in_state(
        self, client: Client, profile: Profile, words: list[bytes]
    ) -> tuple[bytes, Profile]:
        login = b"%b %d %b" % (words[0].upper(), profile.protocol, profile.scope)
        known = self._fallback.recall_login(login)
        if known is None or not client.topology.home.is_silent(monotonic()):
            reply = await Lane(client.topology, profile, NOBODY).call(pack(words), NO_SLOT)
            if not is_error(reply):
                self._fallback.remember_login(login, reply)
                if profile.credentials is None:
                    client.topology.note_open_access()
            elif not is_outage(reply):
                self._fallback.forget_login(login)
            if known is None or not is_outage(reply):
                return reply, profile
        if profile.credentials is client.lane.profile.credentials:
            return known, profile
        # The password may have been revoked since, while older links are still logged in with it.
        spawn(_confirm_login(client, profile, pack(words)))
        return known, profile.with_tag(b"unconfirmed")

    async def _lend_credentials(self, client: Client) -> None:
        """With no password of its own, Forebay explores upstream as the first user who can."""
        topology, credentials = client.topology, client.lane.profile.credentials
        if credentials is None or topology.profile.credentials is not None:
            return
        user = credentials.login.user
        may_see_more = user not in self._lent and len(self._lent) < _MAX_USERS_TRIED
        if topology.trouble or (may_see_more and not topology.table.is_described):
            if may_see_more:
                self._lent.add(user)
            topology.own_profile = topology.profile.with_credentials(credentials)
            topology.reconsider()
            await wait_for_event(topology.refreshed, topology.context.timeout)


def _as_own_greeting(client: Client, reply: bytes) -> bytes:
    described = elements(reply)
    ours = {bulk(b"id"): integer(client.id), bulk(b"mode"): bulk(b"standalone")}
    if client.topology.clustered:
        ours[bulk(b"role")] = bulk(b"master")
    for place in range(0, len(described), 2):
        described[place + 1] = ours.get(described[place], described[place + 1])
    return mapping(described, client.lane.profile.protocol)


async def _confirm_login(client: Client, profile: Profile, frame: bytes) -> None:
    while not client.left:
        reply = await Lane(client.topology, profile, NOBODY).call(frame, NO_SLOT)
        if not is_outage(reply):
            if is_error(reply):
                client.disconnect("upstream is back, and refuses its login")
            return
        await asyncio.sleep(RETRY_SECONDS)
