"""Puts together what one rule has between it and its origin."""

import asyncio
import logging
import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from time import monotonic
from weakref import WeakValueDictionary

from forebay.cache.rules import Rule
from forebay.coherence.view import View
from forebay.config.settings import RuleSettings
from forebay.origin.known import KnownIds
from forebay.origin.loader import LIMITED, Loader
from forebay.origin.loading_flight import LoadingFlight, hand_over, refusal
from forebay.origin.parts import Parts
from forebay.origin.permits import Permits
from forebay.origin.sources import (
    Database,
    OriginError,
    Source,
    dsn_of,
    identifiers_in,
    open_database,
    open_http,
)
from forebay.origin.spreading import Spreader
from forebay.rebuild import miss as outcomes
from forebay.rebuild.miss import Miss
from forebay.rebuild.shield import Shield
from forebay.resp.encoding import NIL3, command
from forebay.resp.replies import is_error
from forebay.upstream.lane import Lane
from forebay.upstream.request import NOBODY, Awaiter
from forebay.upstream.waiting import spawn, wait_for_event

log = logging.getLogger(__name__)

MAX_LOADS = 8192
MAX_REFRESHED_KEYS = 1024
MAX_REMEMBERED_NULLS = 8192
_PRELOADS_AT_ONCE = 4
_LINGER_SECONDS = 60  # after a reload, for the loads that are under way


class RuleShield(Shield):
    def __init__(self, parts: Parts, rule: Rule, settings: RuleSettings) -> None:
        """Raises FileError. Nothing runs until `start`."""
        super().__init__()
        topology, loading, known = parts.coherence.topology, settings.loader, settings.known
        self.permits = Permits(topology, rule.prefix, settings.origin, settings.concurrency())
        self.loader = self.known = None
        self._parts = parts
        self._rule = rule
        self._settings = settings
        self._sources: set[Source] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._refreshing: dict[tuple[bytes, View], asyncio.Task[None]] = {}
        self._nulls: OrderedDict[tuple[bytes, View], float] = OrderedDict()
        self._paced: WeakValueDictionary[tuple[bytes, View], asyncio.Event] = WeakValueDictionary()
        self._allowed: dict[bytes, tuple[float, float]] = {}  # until when, and when last asked
        self._spreader = Spreader(
            parts.coherence, rule, settings.read_replicas, settings.spread_copies
        )
        self._preload_database = self._known_database = None
        dsn = dsn_of("rule.loader", loading.dsn, loading.dsn_file) if loading else ""
        if loading and rule.loads:
            limits = settings.concurrency() or 32, settings.origin.timeout
            source = (
                open_http(loading) if loading.url else open_database(dsn, loading.query, *limits)
            )
            self._sources.add(source)
            self._preload_database = self._open(dsn) if loading.preload_query else None
            self.loader = Loader(parts, rule, loading, settings.origin, source, self.permits)
        if known:
            self.known = KnownIds(topology, settings.prefix, known, rule.heartbeat())
            if (
                known.query
                and rule.active
                and (dsn := dsn_of("rule.known", known.dsn, known.dsn_file) or dsn)
            ):
                self._known_database = self._open(dsn)

    def _open(self, dsn: str) -> Database:
        """For listing IDs, which has no time limit."""
        self._sources.add(database := open_database(dsn))
        return database

    def start(self) -> None:
        work: list[Coroutine[object, object, None]] = [self._spreader.watch_replicas()]
        known, loading = self._settings.known, self._settings.loader
        if known and self.known:
            work.append(self.known.follow())
            if known.file and self._rule.active:
                work.append(self.known.keep_built(partial(identifiers_in, known.file)))
            elif self._known_database:
                work.append(
                    self.known.keep_built(partial(self._known_database.identifiers, known.query))
                )
        if loading and self.loader and loading.preload_file:
            work.append(self._preload(identifiers_in(loading.preload_file)))
        if loading and self._preload_database:
            work.append(self._preload(self._preload_database.identifiers(loading.preload_query)))
        self._permitting = spawn(self.permits.run()) if self._rule.active else None
        self._tasks = [spawn(each) for each in work]

    async def stop(self, linger: float = _LINGER_SECONDS) -> None:
        for task in [*self._tasks, *self._refreshing.values()]:
            task.cancel()
        await asyncio.sleep(linger)
        if self._permitting:
            self._permitting.cancel()
        for source in self._sources:
            await source.close()

    def load(self, read: Miss) -> None:
        rebuilds, subject = self._parts.rebuilds, (read.key, read.view)
        if monotonic() < self._nulls.get(subject, 0.0):
            read.conclude(outcomes.NOT_IN_ORIGIN, read.nil)
            return
        flight = rebuilds.flights.get(subject)
        if self.loader and read.is_followed_by_own_write():
            read.count_as_load()
            spawn(self._load_alone(read, self.loader))
            return
        if isinstance(flight, LoadingFlight) and self.loader:
            flight.loader = self.loader  # it may be from before a reload
        if flight is None:
            if len(rebuilds.flights) >= MAX_LOADS or self.loader is None:
                self._rule.counters.count_origin(LIMITED)
                read.conclude(outcomes.REFUSED, refusal(read, "too many keys are being loaded"))
                return
            on_absent = partial(self._remember_null, subject)
            flight = LoadingFlight(rebuilds.shared, read, self.loader, on_absent)
            rebuilds.launch(subject, flight)
        read.count_as_load()
        flight.join(read)

    async def _load_alone(self, read: Miss, loader: Loader) -> None:
        """Another look at Redis would show the client the write that it sent after this read."""
        hand_over(read, await loader.load(read.key, read.view, b""))

    def _remember_null(self, subject: tuple[bytes, View], as_of: float) -> None:
        if as_of > self._parts.coherence.blind_write_at:
            self._nulls[subject] = as_of + self._rule.max_staleness
            if len(self._nulls) > MAX_REMEMBERED_NULLS:
                self._nulls.popitem(last=False)

    def pace(self, read: Miss) -> None:
        spawn(self._pace(read, self._paced.setdefault((read.key, read.view), asyncio.Event())))

    async def _pace(self, read: Miss, was_set: asyncio.Event) -> None:
        """The permit is held until the application sets the key, or for `timeout`."""
        if not await self.permits.acquire(patient=read.copy is None):
            self._rule.counters.count_origin(LIMITED)
            self._parts.rebuilds.withdraw_lease((read.key, read.view), read.recipient)
            read.finish(refusal(read, "its limit on concurrency or rate is reached"))
            return
        self._rule.counters.count_origin("paced")
        read.finish(read.nil)
        if self._settings.concurrency():
            await wait_for_event(was_set, self._settings.origin.timeout)
        self.permits.release()

    def turned_hot(self, key: bytes, view: View) -> None:
        subject, refreshing = (key, view), self._refreshing
        if self.loader and subject not in refreshing and len(refreshing) < MAX_REFRESHED_KEYS:
            refreshing[subject] = spawn(self.loader.keep_fresh(key, view))
            refreshing[subject].add_done_callback(lambda _: refreshing.pop(subject))

    def was_set(self, key: bytes) -> None:
        if self.known:
            self.known.add(key[len(self._rule.prefix) :])

    def keep_at_primary(self, key: bytes) -> None:
        self._spreader.written(key)

    def written(self, key: bytes, view: View) -> None:
        for other in self._parts.coherence.views():
            self._nulls.pop((key, other), None)
        if was_set := self._paced.pop((key, view), None):
            was_set.set()

    def is_unknown(self, key: bytes, view: View, now: float) -> bool:
        identifier, floor = key[len(self._rule.prefix) :], now - self._rule.max_staleness
        if self.known is None or not self.known.lacks(identifier, floor):
            return False
        is_home = view.profile.database == self._parts.coherence.topology.profile.database
        return is_home and self._may_read(view, now)

    def spread(self, read: Miss, now: float) -> bool:
        return self._may_read(read.view, now) and self._spreader.spread(read, now)

    def _may_read(self, view: View, now: float) -> bool:
        """Whether upstream has lately let this user read a random key of the prefix."""
        scope, max_age = view.profile.scope, self._parts.coherence.max_age
        until, asked_at = self._allowed.get(scope, (0.0, -max_age))
        if now - asked_at > min(max_age / 2, 1):
            self._allowed = {
                s: times for s, times in self._allowed.items() if now - times[1] < max_age
            }
            self._allowed[scope] = (until, now)
            spawn(self._ask_permission(view, now))
        return now < until

    async def _ask_permission(self, view: View, now: float) -> None:
        coherence, key = self._parts.coherence, self._rule.prefix + secrets.token_hex(8).encode()
        lane = Lane(coherence.topology, view.profile, NOBODY)
        reply = await lane.call(command("GET", key), coherence.topology.slot_of(key))
        self._allowed[view.profile.scope] = (
            0.0 if is_error(reply) else now + coherence.max_age,
            now,
        )

    async def _preload(self, batches: AsyncIterator[list[bytes]]) -> None:
        coherence = self._parts.coherence
        await coherence.topology.became_known.wait()
        view, count = coherence.enter(coherence.topology.own_profile), 0
        try:
            async for batch in batches:
                for start in range(0, len(batch), _PRELOADS_AT_ONCE):
                    some = batch[start : start + _PRELOADS_AT_ONCE]
                    count += sum(await asyncio.gather(*(self._touch(each, view) for each in some)))
            log.info("preloaded %r: %d keys are in Redis", self._rule.label, count)
        except OriginError as error:
            log.warning("preloading %r failed: %s", self._rule.label, error)
        finally:
            coherence.leave(view)

    async def _touch(self, identifier: bytes, view: View) -> bool:
        reader = Awaiter()
        read = Miss(b"", self._rule.prefix + identifier, self._rule, view, NIL3)
        read.recipient = reader
        self.load(read)
        await reader.woken.wait()
        return read.reply is not None and read.reply.startswith(b"$")
