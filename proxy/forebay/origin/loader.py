"""Loads a key while holding its lease, and stores it unless it was written since."""

import asyncio
import logging
import random
import secrets
from contextlib import suppress
from time import monotonic

from forebay.cache.jitter import jitter_span
from forebay.cache.rules import Rule
from forebay.coherence.view import View
from forebay.config.origin import LoaderSettings, OriginSettings
from forebay.origin.parts import Parts
from forebay.origin.permits import Breaker, Permits
from forebay.origin.sources import OriginError, Source, UnusableAnswerError, is_canonical_integer
from forebay.origin.upkeep import milliseconds, run_script
from forebay.rebuild.companions import companion_of, read_script
from forebay.resp.encoding import ReplyError

log = logging.getLogger(__name__)

ABSENT = b"absent"  # in place of a lease's token, as is FAILED
FAILED = b"failed"
_FAILED_SECONDS = 1.0
_REFRESH_SHARE = 0.2  # of the TTL, at its end
_STORE = read_script("forebay.origin", "store.lua")
_REFRESH = read_script("forebay.origin", "refresh.lua")

# What becomes of a load. With `refreshed` and `discarded`, they are the metric's labels.
LOADED, NOT_FOUND, ERROR, TIMEOUT = "loaded", "not_found", "error", "timeout"
LIMITED, BREAKER_OPEN = "limited", "breaker_open"
EVENTS = (LOADED, NOT_FOUND, ERROR, TIMEOUT, LIMITED, BREAKER_OPEN, "refreshed", "discarded")


class Loader:
    def __init__(
        self,
        parts: Parts,
        rule: Rule,
        settings: LoaderSettings,
        limits: OriginSettings,
        source: Source,
        permits: Permits,
    ) -> None:
        self.breaker = Breaker(limits)
        self.lease_seconds = 2 * limits.timeout + 0.5  # to get a permit, and then an answer
        self.patience = self.lease_seconds + limits.timeout  # a successor may have to take over
        self._parts = parts
        self._rule = rule
        self._settings = settings
        self._timeout = limits.timeout
        self._source = source
        self._permits = permits

    async def load(
        self, key: bytes, view: View, token: bytes, held: bytes = b""
    ) -> bytes | OriginError | None:
        """Without a token nothing is stored, since a delete elsewhere would go unnoticed."""
        result = await self._fetch(key[len(self._rule.prefix) :])
        if token:
            with suppress(ReplyError):
                if not await self._store(key, view, token, held, result):
                    self._rule.counters.count_origin("discarded")
        return result

    async def _fetch(self, identifier: bytes) -> bytes | OriginError | None:
        count, was_open = self._rule.counters.count_origin, self.breaker.is_open()
        if self._settings.id_type == "integer" and not is_canonical_integer(identifier):
            return None
        if not self.breaker.allows(monotonic()):
            count(BREAKER_OPEN)
            return OriginError("it keeps failing, so it is left alone for now")
        if not await self._permits.acquire(patient=True):
            count(LIMITED)
            return OriginError("its limit on concurrency or rate is reached")
        try:
            async with asyncio.timeout(self._timeout):
                value = await self._source.fetch(identifier)
        except (OriginError, TimeoutError) as error:
            count(ERROR if isinstance(error, OriginError) else TIMEOUT)
            failure = OriginError(str(error) or f"no answer within {self._timeout:g} s")
            was_open = self.breaker.is_open()
            self.breaker.record(isinstance(error, UnusableAnswerError), monotonic())
            if self.breaker.is_open() and not was_open:
                log.warning("the origin of %r keeps failing: %s", self._rule.label, failure)
            return failure
        finally:
            self._permits.release()
        count(NOT_FOUND if value is None else LOADED)
        self.breaker.record(True, monotonic())
        if was_open:
            log.info("the origin of %r is back", self._rule.label)
        return value

    async def _store(
        self, key: bytes, view: View, token: bytes, held: bytes, result: bytes | OriginError | None
    ) -> bool:
        rule, ttl = self._rule, self._settings.ttl
        if isinstance(result, bytes):
            life = milliseconds(ttl) + int(random.random() * jitter_span(rule, milliseconds(ttl)))
            wants_copy = rule.grace_for_all or self._parts.detector.is_hot(key)
            outcome = (b"value", life, round(rule.grace * 1000 * wants_copy), result)
        elif result is None:
            outcome = (ABSENT, milliseconds(rule.null_ttl), 0, b"")
        else:
            outcome = (FAILED, milliseconds(_FAILED_SECONDS), 0, b"")
        return bool(await self._run(_STORE, key, view, token, held, *outcome))

    async def keep_fresh(self, key: bytes, view: View) -> None:
        """Loads the key again shortly before each expiry, for as long as it is hot."""
        lead = milliseconds(min(self._settings.ttl * _REFRESH_SHARE, 10 * self.lease_seconds))
        lease = milliseconds(self.lease_seconds)
        with suppress(ReplyError):
            while self._parts.detector.is_hot(key):
                token = secrets.token_hex(8).encode()
                verdict = await self._run(_REFRESH, key, view, token, lease, lead)
                if isinstance(verdict, bytes):
                    self._rule.counters.count_origin("refreshed")
                    await self.load(key, view, token, verdict)
                    verdict = lead // 4
                if verdict < 0:
                    return
                # Not for long, so that a key that has cooled gives up its place.
                await asyncio.sleep(min(verdict / 1000 + 0.001, 30))

    async def _run(
        self, script: bytes, key: bytes, view: View, *arguments: bytes | int
    ) -> bytes | int:
        coherence = self._parts.coherence
        keys = [key, companion_of(key, coherence.topology.slot_of(key))]
        verdict: bytes | int = await run_script(
            coherence.topology, script, keys, *arguments, profile=view.upkeep_profile
        )
        return verdict
