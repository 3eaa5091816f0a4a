"""Puts the guards in a command's way: who may run it, on which keys, and how soon."""

import logging
from operator import attrgetter
from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.rules import Rule
from forebay.commands.spec import WRITES, WRITES_ANY, Spec
from forebay.commands.table import INVALID, CommandTable
from forebay.config.security import GuardSettings
from forebay.guards.anomalies import DistinctKeys, MissFloods
from forebay.guards.audit import Audit, Tally, as_text, prefix_of
from forebay.guards.policy import Policy
from forebay.guards.rate import Rate
from forebay.guards.scopes import ADMIN, EVERYTHING, READ, scopes_needed
from forebay.insight.prefixes import PrefixAdvisor
from forebay.resp.encoding import error
from forebay.resp.requests import RequestReader
from forebay.server.client import Client

log = logging.getLogger(__name__)

MAX_UNAUTHENTICATED: Final = 1024
_SECONDS_TO_LOG_IN: Final = 1.0  # younger connections do not count against that
_SHORTEST_PAUSE: Final = 0.002
BEFORE_LOGIN: Final = (b"auth", b"hello", b"quit", b"reset", b"post", b"host:")
_FLUSHES: Final = (b"flushall", b"flushdb")
_NOAUTH: Final = b"-NOAUTH Authentication required.\r\n"
_EXPIRED: Final = b"-NOAUTH forebay: the token has expired; send AUTH with a new one\r\n"


@final
class Gate:
    def __init__(self, settings: GuardSettings, max_clients: int, checks_logins: bool) -> None:
        self.audit = Audit(settings.throttle)
        self.checks_logins = checks_logins
        self.misses = MissFloods(settings.miss_limit)
        self.advisor = PrefixAdvisor()
        self._policy = Policy(settings.deny, settings.namespace)
        self._max_clients = max_clients
        self._throttles = settings.throttle
        self._rate_limit = settings.rate_limit
        self._distinct_keys: i64 = settings.distinct_keys
        self._window = settings.window
        self._watches_misses = settings.miss_limit > 0
        self._writes = Rate(float(settings.write_limit), 1.0) if settings.write_limit else None
        self._restricts = checks_logins or bool(settings.deny or settings.namespace)
        self.screens_reads = self._restricts or settings.rate_limit > 0  # writes always are
        self._deny_list_checked = False

    def admits(self, client: Client, connected: int) -> bool:
        if connected >= self._max_clients:
            self.note(self.audit.max_clients, client, {})
            return False
        if self._rate_limit:
            client.standing.commands = Rate(float(self._rate_limit), 1.0)
        return True

    def is_stranger(self, client: Client) -> bool:
        """Whether it has yet to log in."""
        if self.checks_logins:
            return client.standing.grant is None
        return client.topology.needs_password and client.lane.profile.credentials is None

    def screen(
        self, client: Client, spec: Spec, command: RequestReader, now: float
    ) -> bytes | None:
        """Returns the refusal, if there is one. It may also put off the client's `resume_at`."""
        rate = client.standing.commands
        if rate is not None:
            self._pace(self.audit.rate_limit, client, rate.take(1.0, now, self._throttles), now)
        refusal = self._refusal(client, spec, command, now) if self._restricts else None
        if spec.effect >= WRITES_ANY and spec.name in _FLUSHES and not self.is_stranger(client):
            tally = self.audit.flush if refusal is None else self.audit.refused_flush
            database = int(client.lane.profile.database)
            self.note(tally, client, {"command": as_text(spec.name), "database": database})
        elif spec.effect >= WRITES and refusal is None and self._writes is not None:
            early = self._writes.take(1.0, now, self._throttles)
            self._pace(self.audit.write_flood, client, early, now)
        return refusal

    def _refusal(
        self, client: Client, spec: Spec, command: RequestReader, now: float
    ) -> bytes | None:
        policy, audit = self._policy, self.audit
        if self.checks_logins and command.name.lower() not in BEFORE_LOGIN:
            refusal = self._check_grant(client, spec, command.frame, now)
            if refusal is not None:
                return refusal
        denied = policy.denies(command.name, command.first) if policy.denied else None
        if denied is not None:
            self.note(audit.deny, client, {"command": as_text(denied)})
            return error(b"NOPERM forebay: '%b' is on this proxy's deny list" % denied)
        if not policy.namespace or _cannot_run(client, spec):
            return None
        outside = policy.key_outside(spec, command.frame, command.first)
        if outside is None:
            return None
        facts: dict[str, object] = {"command": as_text(spec.name)}
        self.note(audit.namespace, client, facts | {"prefix": as_text(prefix_of(outside))})
        if spec.guessed:
            return error(b"NOPERM forebay: the namespace needs COMMAND, which upstream refuses")
        allowed = b", ".join(policy.namespace)
        return error(b"NOPERM forebay: the command reaches keys outside the namespace: " + allowed)

    def _check_grant(self, client: Client, spec: Spec, frame: bytes, now: float) -> bytes | None:
        grant = client.standing.grant
        if grant is None or now >= grant.ends:
            return _NOAUTH if grant is None else _EXPIRED
        if grant.scopes == EVERYTHING or _cannot_run(client, spec):
            return None
        lacking = scopes_needed(spec, frame) & ~grant.scopes
        if not lacking:
            return None
        self.note(self.audit.scope, client, {"command": as_text(spec.name)})
        right = b"admin" if lacking & ADMIN else b"read" if lacking & READ else b"write"
        return error(b"NOPERM forebay: '%b' needs a token with the %b scope" % (spec.name, right))

    def count_written(self, client: Client, key: bytes) -> None:
        now = client.active_at
        if not self._distinct_keys:
            return
        written = client.standing.written
        if written is None:
            written = client.standing.written = DistinctKeys(self._distinct_keys, self._window)
        if written.add(key, now):
            early = written.pace.take(1.0, now, True) if self._throttles else 1.0
            self._pace(self.audit.distinct_keys, client, early, now)

    def count_read(self, key: bytes, rule: Rule) -> None:
        if self.misses.suspects:
            self.misses.count_read(rule.prefix or prefix_of(key))

    def count_nil(self, client: Client, key: bytes, rule: Rule) -> None:
        rule.counters.nils += 1
        prefix = rule.prefix or prefix_of(key)
        if not rule.mode:
            self.advisor.found_nothing(key, prefix)
        if self._watches_misses:
            pace = self.misses.count_nil(prefix)
            if pace is not None:
                now = client.active_at
                early = pace.take(1.0, monotonic(), True) if self._throttles else 1.0
                self._pace(self.audit.miss_flood, client, early, now, prefix)

    def _pace(
        self, tally: Tally, client: Client, early: float, now: float, prefix: bytes | None = None
    ) -> None:
        if early <= 0:
            return
        if tally.add(now):
            facts = describe(client)
            tally.log(facts if prefix is None else facts | {"prefix": as_text(prefix)})
        if self._throttles and early > _SHORTEST_PAUSE:
            client.standing.resume_at = max(client.standing.resume_at, monotonic() + early)

    def note(self, tally: Tally, client: Client, facts: dict[str, object]) -> None:
        if tally.add(monotonic()):
            tally.log(describe(client) | facts)

    def close_stranger(self, client: Client, cause: str) -> None:
        self.note(self.audit.unauthenticated, client, {"reason": cause})
        client.disconnect(cause)

    def hang_up_on_http(self, client: Client) -> None:
        self.note(self.audit.http, client, {})
        client.disconnect("it sent an HTTP request to the Redis port")

    def tick(self, clients: dict[int, Client], now: float) -> None:
        self.misses.tick(now)
        self.advisor.tick(now)
        strangers: list[Client] = []
        for client in clients.values():
            grant = client.standing.grant
            if self.is_stranger(client) and now - client.connected_at > _SECONDS_TO_LOG_IN:
                strangers.append(client)
            elif grant is not None and now >= grant.ends and client.lane.listener is not None:
                client.disconnect("its token expired while it was blocked, watching or listening")
        for client in sorted(strangers, key=attrgetter("connected_at"))[:-MAX_UNAUTHENTICATED]:
            self.close_stranger(client, "too many clients have not logged in")

    def check_deny_list(self, table: CommandTable) -> None:
        """A misspelt entry would deny nothing."""
        if table.is_described and not self._deny_list_checked:
            self._deny_list_checked = True
            for entry in self._policy.denied:
                if not table.knows(entry):
                    log.warning("guard.deny names %r, which upstream does not have", entry.decode())


def _cannot_run(client: Client, spec: Spec) -> bool:
    """Then upstream refuses it in its own words, which clients' handshakes rely on."""
    table = client.topology.table
    return spec is INVALID or (spec is table.unknown and table.is_described)


def describe(client: Client) -> dict[str, object]:
    grant, credentials = client.standing.grant, client.lane.profile.credentials
    user = "" if credentials is None else as_text(credentials.login.user)
    return {
        "client": client.id,
        "address": as_text(client.address("peername")),
        "name": as_text(client.name),
        "user": user if grant is None else grant.subject,
    }
