"""The one elected instance that turns the change stream into deletes.

The position in Redis never passes a change whose deletes are not all done, so a successor may
repeat some and misses none.
"""

import asyncio
import json
import logging
import secrets
import threading
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from time import monotonic

from forebay.config.loading import ConfigError
from forebay.config.origin import template_prefix
from forebay.config.settings import Settings
from forebay.origin.binlog import Binlog, Change, PositionLostError
from forebay.origin.known import KnownIds
from forebay.origin.sources import OriginError, identifiers_in, open_database
from forebay.origin.sweep import delete, sweep
from forebay.origin.upkeep import run_script
from forebay.rebuild.companions import read_script
from forebay.resp.encoding import ReplyError
from forebay.sketches.bloom import digest_of
from forebay.upstream.scanning import literal_pattern
from forebay.upstream.topology import Topology
from forebay.upstream.waiting import spawn

log = logging.getLogger(__name__)

LEASE_SECONDS = 3
MAX_QUEUED_EVENTS = 1024
MAX_KEYS_TO_REPEAT = 100_000
_BEAT_SECONDS = 0.25
_BATCH_KEYS = 1000
_LEAD = read_script("forebay.origin", "lead.lua")


class Follower:
    def __init__(self, topology: Topology, settings: Settings, dsn: str) -> None:
        self.is_leader = False
        self.caught_up_at = monotonic()
        self.counts = Counter[str]()
        self._topology = topology
        self._settings = settings.follow
        self._binlog = Binlog(dsn, settings.follow.table)
        self._name = secrets.token_hex(8)
        self._known: dict[bytes, KnownIds] = {}
        self._prefixes = {
            template_prefix(key) for each in self._settings.table for key in each.keys
        }
        self._modes = {rule.prefix.encode(): rule.mode for rule in settings.all_rules()}
        for rule in settings.all_rules():
            if rule.known and rule.known.new_ids == "stream":
                if not any(prefix.startswith(rule.prefix) for prefix in self._prefixes):
                    raise ConfigError(
                        f"the rule for {rule.prefix!r} gets its new IDs from the stream, but no "
                        "[[follow.table]] has a key with that prefix: add one"
                    )
                known = self._known[rule.prefix.encode()] = KnownIds(
                    topology, rule.prefix, rule.known, 1
                )
                source = partial(open_database(dsn).identifiers, rule.known.query)
                spawn(known.follow())
                spawn(
                    known.keep_built(
                        partial(identifiers_in, rule.known.file) if rule.known.file else source
                    )
                )
        self._server = ""
        self._position: tuple[str, int] | None = None
        self._sweeps_asked = self._sweeps_done = 0
        self._to_repeat: deque[tuple[float, list[bytes], tuple[str, int] | None]] = deque()
        self._recent_at = 0.0

    async def run(self) -> None:
        failure = ""
        while True:
            try:
                stored = await self._lead("") if self._topology.known else None
                if stored is not None:
                    await self._follow(json.loads(stored or "{}"))
            except* (OriginError, ReplyError) as errors:
                self.counts["errors"] += 1
                if str(errors.exceptions[0]) != failure:
                    failure = str(errors.exceptions[0])
                    log.error("not following: %s", failure)
                if errors.subgroup(PositionLostError):
                    with suppress(ReplyError):
                        await self._lead("{}")
            self.is_leader = False
            await asyncio.sleep(2 * _BEAT_SECONDS)

    async def _lead(self, position: str, seconds: int = LEASE_SECONDS) -> bytes | None:
        key = b"forebay:follow:" + self._settings.name.encode()
        stored: bytes | None = await run_script(
            self._topology, _LEAD, [key], self._name, seconds * 1000, position
        )
        return stored

    async def resign(self) -> None:
        if self.is_leader:
            with suppress(ReplyError):
                await self._lead("", 0)

    async def _follow(self, stored: dict[str, str]) -> None:
        self._server, file, offset = await asyncio.to_thread(self._binlog.head)
        await asyncio.to_thread(self._binlog.describe_tables)
        is_lost = stored.get("server") != self._server
        self._position = (file, offset) if is_lost else (stored["file"], int(stored["offset"]))
        self._sweeps_asked, self._sweeps_done, self._recent_at = 0, 0, 0.0
        self._to_repeat.clear()
        if is_lost or stored.get("sweeping"):
            await self._begin_sweep("changes may have been missed")
        self.is_leader = True
        log.info("following from %s:%d", *self._position)
        changes: asyncio.Queue[Change | OriginError] = asyncio.Queue(MAX_QUEUED_EVENTS)
        stop = threading.Event()
        arguments = (asyncio.get_running_loop(), self._position, changes, stop)
        threading.Thread(target=self._read, args=arguments, daemon=True).start()
        try:
            async with asyncio.TaskGroup() as group:
                for work in (self._apply(changes), self._repeat(), self._beat(), self._sweep()):
                    group.create_task(work)
        finally:
            stop.set()
            while not changes.empty():
                changes.get_nowait()

    def _read(
        self,
        loop: asyncio.AbstractEventLoop,
        position: tuple[str, int],
        changes: asyncio.Queue[Change | OriginError],
        stop: threading.Event,
    ) -> None:
        def hand_over(item: Change | OriginError) -> None:
            if not stop.is_set():
                asyncio.run_coroutine_threadsafe(changes.put(item), loop).result()

        try:
            for change in self._binlog.changes(*position):
                if stop.is_set():
                    return
                hand_over(change)
        except Exception as error:  # a thread's end would otherwise go unnoticed
            hand_over(
                error if isinstance(error, OriginError) else OriginError(type(error).__name__)
            )

    async def _apply(self, changes: asyncio.Queue[Change | OriginError]) -> None:
        while True:
            batch = Change()
            while True:
                change = await changes.get()
                if isinstance(change, OriginError):
                    raise change
                batch.stale += change.stale
                batch.present += change.present
                batch.position = change.position or batch.position
                batch.is_recent = change.is_recent
                if change.sweep_cause:
                    await self._begin_sweep(change.sweep_cause)
                if changes.empty() or len(batch.stale) >= _BATCH_KEYS:
                    break
            await self._announce(set(batch.present))
            keys = list(dict.fromkeys(batch.stale))
            await delete(self._topology, keys)
            self.counts["keys"] += len(keys)
            self._to_repeat.append(
                (monotonic() + self._settings.repeat_after, keys, batch.position)
            )
            if batch.is_recent:
                self._recent_at = self.caught_up_at = monotonic()
            while sum(len(each[1]) + 1 for each in self._to_repeat) > MAX_KEYS_TO_REPEAT:
                await asyncio.sleep(0.01)

    async def _announce(self, keys: set[bytes]) -> None:
        for prefix, known in self._known.items():
            digests = [digest_of(key[len(prefix) :]) for key in keys if key.startswith(prefix)]
            if digests:
                await known.store.add(b"".join(digests))

    async def _repeat(self) -> None:
        """The binlog shows a commit a moment before readers do, and replicas later still."""
        while True:
            await asyncio.sleep(0.02)
            due = [each for each in self._to_repeat if each[0] <= monotonic()]
            await delete(self._topology, list({key for _, keys, _ in due for key in keys}))
            for _ in due:
                self._position = self._to_repeat.popleft()[2] or self._position

    async def _beat(self) -> None:
        while self._position:
            file, offset = self._position
            state = {"server": self._server, "file": file, "offset": offset}
            is_sweeping = self._sweeps_done < self._sweeps_asked
            if await self._lead(json.dumps(state | {"sweeping": is_sweeping})) is None:
                raise OriginError("another follower has taken over")
            if monotonic() - self._recent_at < 1.5:
                for known in self._known.values():
                    await known.store.say_followed(1000)
            await asyncio.sleep(_BEAT_SECONDS)

    async def _begin_sweep(self, cause: str) -> None:
        if self._sweeps_asked == self._sweeps_done:
            log.warning("%s, so all mapped keys are being invalidated", cause)
        self._sweeps_asked += 1
        for known in self._known.values():
            await known.store.discard()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            if (asked := self._sweeps_asked) > self._sweeps_done:
                for prefix in self._prefixes:
                    await self._sweep_prefix(prefix.encode())
                self._sweeps_done = asked
                self.counts["sweeps"] += 1

    async def _sweep_prefix(self, prefix: bytes) -> None:
        """Sessions and locks may be under it too: in another shape, or exempted by a rule."""
        shapes = self._binlog.key_shapes()
        longer = sorted((each for each in self._modes if len(each) > len(prefix)), reverse=True)

        def is_mapped(key: bytes) -> bool:
            mode = next((self._modes[each] for each in longer if key.startswith(each)), "on")
            return mode != "off" and any(shape.fullmatch(key) for shape in shapes)

        pattern, rate = literal_pattern(prefix) + b"*", self._settings.sweep_rate
        async for keys in sweep(self._topology, pattern, rate, wanted=is_mapped):
            self.counts["keys"] += len(keys)
