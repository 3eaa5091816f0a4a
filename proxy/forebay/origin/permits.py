"""The fleet-wide limits on concurrency and rate, and each sidecar's circuit breaker.

A sidecar does not book each query in Redis. It keeps saying how many it has running, so a flush or
an eviction loses nothing for long.
"""

import asyncio
import logging
import secrets
from collections import deque
from contextlib import suppress
from math import inf
from time import monotonic

from forebay.config.origin import OriginSettings
from forebay.guards.rate import Rate
from forebay.origin.upkeep import milliseconds, own_key, run_script
from forebay.rebuild.companions import read_script
from forebay.resp.encoding import ReplyError
from forebay.upstream.topology import Topology
from forebay.upstream.waiting import wait_for_event

log = logging.getLogger(__name__)

MAX_WAITING = 8192
_MAX_ASKED = 256
_RETRY_SECONDS = 0.01
_RESTATE_SECONDS = 0.05
_ADMIT = read_script("forebay.origin", "admit.lua")


class Permits:
    def __init__(
        self, topology: Topology, prefix: bytes, settings: OriginSettings, concurrency: int
    ) -> None:
        self.running = 0
        self._topology = topology
        self._prefix = prefix
        self._settings = settings
        self._concurrency = concurrency
        self._name = secrets.token_hex(8)
        self._waiting: deque[tuple[asyncio.Future[bool], bool]] = deque()
        self._changed = asyncio.Event()
        self._own_rate = Rate(settings.rate or inf, 0.1)
        self._is_alone = False

    async def acquire(self, patient: bool) -> bool:
        """Waits up to `timeout`; or unless `patient`, only for the next verdict."""
        if not self._concurrency and not self._settings.rate:
            self.running += 1
            return True
        if len(self._waiting) >= MAX_WAITING:
            return False
        verdict: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append((verdict, patient))
        self._changed.set()
        await asyncio.wait([verdict], timeout=self._settings.timeout)
        return not verdict.cancel() and verdict.result()

    def release(self) -> None:
        self.running -= 1
        self._changed.set()

    async def run(self) -> None:
        await self._topology.became_known.wait()
        while self._concurrency or self._settings.rate:
            self._changed.clear()
            asking, self._waiting = [each for each in self._waiting if not each[0].done()], deque()
            granted = await self._ask(min(len(asking), _MAX_ASKED))
            for verdict, patient in asking:
                if granted and not verdict.done():
                    granted -= 1
                    self.running += 1
                    verdict.set_result(True)
                elif not patient and not verdict.done():
                    verdict.set_result(False)
            self._waiting.extendleft(each for each in reversed(asking) if not each[0].done())
            if self._waiting and not self._changed.is_set():
                await wait_for_event(self._changed, _RETRY_SECONDS)
            elif granted or (self.running and self._concurrency):
                await wait_for_event(self._changed, _RESTATE_SECONDS)
            else:
                await self._changed.wait()

    async def _ask(self, wanted: int) -> int:
        topology, settings = self._topology, self._settings
        keys = [own_key(topology, kind, self._prefix) for kind in (b"origin", b"origin:rate")]
        life = milliseconds(settings.timeout + 1)
        state = (self._name, self.running, wanted, self._concurrency, settings.rate, life)
        with suppress(ReplyError):
            granted: int = await run_script(topology, _ADMIT, keys, *state)
            self._is_alone = False
            return granted
        if not self._is_alone:
            self._is_alone = True
            log.warning(
                "the origin's limits for %r hold per sidecar, as Redis fails them", self._prefix
            )
        room, now = min(wanted, (self._concurrency or inf) - self.running), monotonic()
        return sum(self._own_rate.take(1.0, now, False) <= 0 for _ in range(int(room)))


class Breaker:
    """Opens after `failures` in a row. After each `pause`, it lets one query try."""

    def __init__(self, settings: OriginSettings) -> None:
        self._settings = settings
        self._failures = 0
        self._retry_at = 0.0

    def is_open(self) -> bool:
        return self._failures >= self._settings.failures

    def allows(self, now: float) -> bool:
        if self.is_open() and now < self._retry_at:
            return False
        self._retry_at = now + self._settings.pause
        return True

    def record(self, succeeded: bool, now: float) -> None:
        self._failures = 0 if succeeded else self._failures + 1
        self._retry_at = now + self._settings.pause
