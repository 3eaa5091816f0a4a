"""A sidecar's copy of a known-ID filter: kept current from Redis, and rebuilt from the origin."""

import asyncio
import logging
import random
import secrets
import time
import zlib
from collections.abc import AsyncIterator, Callable
from math import inf
from mmap import MAP_PRIVATE, PAGESIZE, mmap
from time import monotonic

from forebay.config.origin import KnownSettings
from forebay.origin.known_store import DIGEST_BYTES, HEADER_BYTES, Header, KnownStore
from forebay.origin.sources import OriginError
from forebay.resp.encoding import ReplyError
from forebay.sketches.bloom import ADDS_PER_TURN, BloomFilter, bits_needed, digest_of
from forebay.upstream.topology import Topology
from forebay.upstream.waiting import wait_for_event

log = logging.getLogger(__name__)

MIN_CAPACITY = 4096
MAX_BITMAP_BYTES = 64 * 1024 * 1024
MAX_ADDED_BYTES = 64 * 1024 * 1024
MAX_UNSENT_IDS = 65536
_LOCK_SECONDS = 15
_RETRY_SECONDS = 5.0

Identifiers = Callable[[], AsyncIterator[list[bytes]]]


class KnownIds:
    def __init__(
        self, topology: Topology, prefix: str, settings: KnownSettings, heartbeat: float
    ) -> None:
        self.store = KnownStore(topology, prefix.encode())
        self._topology = topology
        self._prefix = prefix
        self._settings = settings
        self._heartbeat = heartbeat
        self._source = zlib.crc32(
            f"{settings.query} {settings.file} {settings.error_rate}".encode()
        )
        self._header: Header | None = None
        self._length = HEADER_BYTES  # how much of the string has been read
        self._end = b""  # the last bytes of that, which are read again
        self._unfinished: BloomFilter | None = None  # while its bitmap is being read
        self._filter: BloomFilter | None = None
        self._added = bytearray()  # the digests behind the bitmap
        self._unsent: dict[bytes, None] = {}
        # Written here, and passed by the filter. If that was by chance, the next one may not.
        self._passed: dict[bytes, None] = {}
        self._current_at = -inf
        self._has_news = asyncio.Event()

    def is_ready(self, floor: float) -> bool:
        return self._filter is not None and self._current_at > floor

    def lacks(self, identifier: bytes, floor: float) -> bool:
        known, digest = self._filter, digest_of(identifier)
        if known is None or self._current_at <= floor:
            return False
        return not known.holds_digest(digest) and digest not in self._unsent

    def add(self, identifier: bytes) -> None:
        """At once here, and then for the fleet."""
        self._add_digest(digest_of(identifier))

    def _add_digest(self, digest: bytes) -> None:
        if self._filter is not None and self._filter.holds_digest(digest):
            if len(self._passed) < MAX_UNSENT_IDS:
                self._passed[digest] = None
        elif len(self._unsent) <= MAX_UNSENT_IDS:
            self._unsent[digest] = None
            self._has_news.set()

    async def follow(self) -> None:
        failure = ""
        while True:
            self._has_news.clear()
            try:
                if self._topology.known:
                    await self._synchronize()
                    failure = ""
            except ReplyError as error:
                if not failure:
                    log.warning("the known-ID filter for %r is off: %s", self._prefix, error)
                failure = str(error)
                await asyncio.sleep(self._heartbeat)
            await wait_for_event(self._has_news, self._heartbeat)

    async def _synchronize(self) -> None:
        sent = list(self._unsent)
        if len(sent) > MAX_UNSENT_IDS:
            await self.store.discard()  # some were dropped, so only a rebuild can be trusted
        elif self._settings.query and len(self._added) > MAX_ADDED_BYTES:
            await self.store.discard()  # rebuilds keep failing, and the next will find them all
        if sent:
            await self.store.add(b"".join(sent))
        while True:
            asked_at, piece = monotonic(), await self.store.read(self._length - len(self._end))
            if piece.header is None:
                self._filter = None
                if piece.length:
                    raise ReplyError("its key holds something else")
                await self.store.add(b"")
            elif self._is_from_the_past(piece.header, piece.data):
                await self.store.discard()
            elif piece.header != self._header:
                await self._start_over(piece.header)
                if sent:  # they may have been lost with the old one
                    await self.store.add(b"".join(sent))
            else:
                await self._take(piece.header, piece.data[len(self._end) :])
                if self._length >= piece.length:
                    break
        for digest in sent:
            del self._unsent[digest]
        is_live = piece.is_followed or self._settings.new_ids != "stream"
        self._current_at = asked_at if is_live else -inf

    def _is_from_the_past(self, header: Header, data: bytes) -> bool:
        """After a restart from a snapshot, or a failover to a replica that lagged."""
        if header == self._header:
            return not data.startswith(self._end)
        return self._header is not None and 0 < header.built_at < self._header.built_at

    async def _start_over(self, header: Header) -> None:
        # The next filter lacks the additions until the last of them has been read.
        self._filter, self._current_at = None, -inf
        if self._settings.file and not header.capacity:
            # It was lost, and with it the additions that the file does not have.
            await self.store.add(
                bytes(self._added[: len(self._added) // DIGEST_BYTES * DIGEST_BYTES])
            )
        self._header, self._length, self._end = header, HEADER_BYTES, b""
        self._added = bytearray()
        is_usable = header.capacity and header.source == self._source
        self._unfinished = BloomFilter(header.capacity, header.error_rate) if is_usable else None

    async def _take(self, header: Header, data: bytes) -> None:
        missing = max(HEADER_BYTES + header.bitmap_bytes - self._length, 0)
        is_new = 0 < missing <= len(data)
        if self._unfinished is not None:
            self._unfinished.bitmap.write(data[:missing])
            if is_new:
                self._filter, self._unfinished = self._unfinished, None
        applied = len(self._added) - len(self._added) % DIGEST_BYTES
        self._added += data[missing:]
        self._length += len(data)
        self._end = (self._end + data[-DIGEST_BYTES:])[-DIGEST_BYTES:]
        if self._filter is not None:
            await _add_all(self._filter, self._added, applied)
            if is_new:
                passed, self._passed = self._passed, {}
                for digest in passed:
                    self._add_digest(digest)

    async def keep_built(self, identifiers: Identifiers) -> None:
        while True:
            await asyncio.sleep(random.uniform(0.05, 0.25))
            try:
                if (
                    self._header
                    and self._is_due(self._header)
                    and await self.store.hold_lock(_LOCK_SECONDS)
                ):
                    await self._build(identifiers)
            except (OriginError, ReplyError) as error:
                log.warning("the known-ID filter for %r cannot be built: %s", self._prefix, error)
                await asyncio.sleep(_RETRY_SECONDS)

    def _is_due(self, header: Header) -> bool:
        added = (len(self._added) - header.carried_bytes) // DIGEST_BYTES
        # While a fleet's settings differ, its sidecars take turns, but not at once.
        life = self._settings.rebuild_every if header.source == self._source else _RETRY_SECONDS
        is_old = time.time() - header.built_at > life
        return is_old or added > min(header.capacity // 2, MAX_ADDED_BYTES // DIGEST_BYTES // 4)

    async def _build(self, identifiers: Identifiers) -> None:
        old, length, added = self._header, self._length, bytes(self._added)
        assert old is not None
        if length < HEADER_BYTES + old.bitmap_bytes or len(added) % DIGEST_BYTES:
            await self.store.release_lock()  # it is still being read
            return
        # An addition may come before its row is committed, so it outlives one build. A file is not
        # expected to have it at all, so there it stays until the file does.
        start = 0 if self._settings.file else old.carried_bytes
        carried = {added[at : at + DIGEST_BYTES] for at in range(start, len(added), DIGEST_BYTES)}
        batches: list[mmap] = []  # on the heap, they would all go back to the system in one pause
        count, locked_at = 0, monotonic()
        async for batch in identifiers():
            found = [digest_of(identifier) for identifier in batch]
            carried.difference_update(found)
            if found:
                batches.append(mmap(-1, len(found) * DIGEST_BYTES, MAP_PRIVATE))
                batches[-1].write(b"".join(found))
            count += len(found)
            if bits_needed(2 * count, self._settings.error_rate) > 8 * MAX_BITMAP_BYTES:
                raise OriginError(f"its IDs need more than {MAX_BITMAP_BYTES >> 20} MiB")
            if monotonic() - locked_at > _LOCK_SECONDS / 3:
                locked_at = monotonic()
                await self.store.hold_lock(_LOCK_SECONDS, renewing=True)
        if self._settings.file and not count:
            raise OriginError(f"{self._settings.file} has no ID")
        capacity = max(2 * (count + len(carried)), MIN_CAPACITY)
        fresh = BloomFilter(capacity, self._settings.error_rate)
        for at in range(0, len(fresh.bitmap), PAGESIZE):
            fresh.bitmap[at] = 0  # or the first IDs would fault in thousands of pages at once
            if at % (ADDS_PER_TURN * PAGESIZE) == 0:
                await asyncio.sleep(0)
        while batches:  # each is freed as it is added
            await _add_all(fresh, batches.pop(), 0)
            await asyncio.sleep(0)
        bitmap, tail = memoryview(fresh.bitmap), b"".join(carried)
        sizes = (capacity, len(bitmap), len(tail), self._settings.error_rate)
        header = Header(secrets.token_bytes(8), *sizes, time.time(), self._source)
        await self.store.replace(old, length, [header.pack(), bitmap, tail])
        self._has_news.set()
        await self.store.hold_lock(1, renewing=True)  # until every sidecar has seen the new one


async def _add_all(known: BloomFilter, digests: mmap | bytearray, start: int) -> None:
    step = ADDS_PER_TURN * DIGEST_BYTES
    for at in range(start, len(digests), step):
        known.add_digests(bytes(digests[at : at + step]))
        if at + step < len(digests):
            await asyncio.sleep(0)
