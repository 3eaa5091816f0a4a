"""The read path: local cache, keyspace filter and hot-key detector, then upstream.

A local answer needs a fence sent after `floor`: the read's arrival less the rule's bound. A read
without one is held while its client has nothing in flight. When the client then sends anything
upstream, its held reads go first, so no read is ever run after a command that followed it.
"""

from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.admission import admits_again, admits_new
from forebay.cache.rules import Rule, Rules
from forebay.cache.store import Entry
from forebay.coherence.coherence import Coherence
from forebay.coherence.tracker import MAX_OPEN_FILLS, Tracker
from forebay.rebuild.miss import Miss
from forebay.rebuild.rebuilds import Rebuilds
from forebay.resp.replies import is_error, is_nil
from forebay.server.client import Client
from forebay.sketches.hotkeys import HOT_READS, HotKeyDetector
from forebay.upstream.request import Request

_HITS_PER_RECORD: Final = HOT_READS - 2  # two reads came before the first hit under a rule
# A copy costs six commands, so a key that is far from expiry has to be more than barely hot.
_HITS_FOR_EARLY_COPY: Final = 5 * _HITS_PER_RECORD


@final
class ReadPath:
    def __init__(
        self, rules: Rules, coherence: Coherence, detector: HotKeyDetector, rebuilds: Rebuilds
    ) -> None:
        self.rules = rules
        self.coherence = coherence
        self.store = coherence.store
        self.detector = detector
        self.rebuilds = rebuilds

    def get(self, client: Client, frame: bytes, key: bytes, now: float) -> bool:
        """Returns False if the read has to wait for the client's earlier commands."""
        entry = client.view.entries.get(key)
        rule = self.rules.match(key) if entry is None else entry.rule
        floor = max(now - rule.max_staleness, self.coherence.blind_write_at)
        if entry is not None and client.blind_writes == 0:
            reply = entry.current(now)
            if reply is not None and not entry.absent:
                if entry.source.fenced_at > floor:
                    self._count_hit(client, entry, now)
                    client.answer(reply)
                    return True
                source = entry.source
                if (
                    client.lane.in_flight == 0
                    and isinstance(source, Tracker)
                    and source.is_usable()
                ):
                    source.await_fence(client)
                    self._hold(client, frame, entry, floor)
                    return True
        if rule.bloom and client.blind_writes == 0:
            scope = client.lane.profile.scope
            if self.coherence.filters.rejects(rule, key, scope, now, self.coherence.blind_write_at):
                rule.counters.bloom_rejections += 1
                client.answer(client.lane.profile.nil)
                return True
        slot = self.coherence.slot_of(key)
        if not client.lane.is_clear(slot, False):
            return False
        reads = self.detector.record(key, 1, now)
        is_first = entry is None or entry.filler is None
        filling = self._fill(client, key, rule, entry, slot, reads, now)
        if filling is not None:
            self._hold(client, frame, filling, floor).fetched = is_first
            return True
        self.forward_held(client)
        request = Read(frame, key, rule, client, self) if rule.active else Request(frame)
        request.slot = slot
        request.repeatable = True
        rule.counters.misses += 1
        client.expect(request)
        client.lane.send(request)
        return True

    def _fill(
        self,
        client: Client,
        key: bytes,
        rule: Rule,
        entry: Entry | None,
        slot: i64,
        reads: i64,
        now: float,
    ) -> Entry | None:
        """Starts a fill if the key deserves one. Returns the entry if the read may wait for it."""
        if entry is None:
            if not admits_new(self.store, self.detector.sketch, key, rule, reads, now):
                return None
        elif entry.filler is None and (entry.current(now) is not None or not admits_again(entry)):
            return None
        tracker = self.coherence.tracker(client.view, slot, now)
        if tracker is None or tracker.open_fills >= MAX_OPEN_FILLS or key in self.coherence.writing:
            return None
        if entry is None:
            entry = self.store.add(key, rule, client.view.entries, now)
        may_wait = client.lane.in_flight == 0
        if may_wait:
            tracker.await_fence(client)
        if entry.filler is not tracker:
            self.store.touch(entry)
            tracker.fill(entry)
        return entry if may_wait else None

    def _hold(self, client: Client, frame: bytes, entry: Entry, floor: float) -> "Read":
        read = Read(frame, entry.key, entry.rule, client, self)
        read.entry = entry
        read.floor = floor
        client.expect(read)
        client.held.append(read)
        return read

    def resolve_held(self, client: Client) -> None:
        """The fences are back. From the first read that they do not cover, all are forwarded."""
        now = monotonic()
        held, client.held = client.held, []
        for read in held:
            assert isinstance(read, Read)
            entry = read.entry
            reply = None if entry is None or client.lane.in_flight else entry.current(now)
            if entry is None or reply is None or entry.source.fenced_at <= read.floor:
                self._forward(client, read)
            elif entry.absent and not read.fetched:
                self._forward(client, read)  # a key that appears on another node is not announced
            elif read.fetched:
                read.rule.counters.misses += 1
                read.settle(read.nil if entry.absent else reply)
            else:
                self._count_hit(client, entry, now)
                read.reply = reply

    def forward_held(self, client: Client) -> None:
        if client.held:
            for read in client.held:
                assert isinstance(read, Read)
                self._forward(client, read)
            client.held.clear()

    def _forward(self, client: Client, read: "Read") -> None:
        read.rule.counters.misses += 1
        read.slot = self.coherence.slot_of(read.key)
        client.lane.send(read)

    def _count_hit(self, client: Client, entry: Entry, now: float) -> None:
        rule = entry.rule
        rule.counters.hits += 1
        entry.hits += 1
        self.store.touch(entry)
        if entry.hits % _HITS_PER_RECORD == 0:
            self.detector.record(entry.key, _HITS_PER_RECORD, now)
            copy_at = _HITS_PER_RECORD if entry.expires_soon else _HITS_FOR_EARLY_COPY
            if entry.hits == copy_at and rule.grace > 0:
                self.rebuilds.protect(entry.key, rule, client.view, True)


@final
class Read(Miss):
    def __init__(
        self, frame: bytes, key: bytes, rule: Rule, client: Client, path: ReadPath
    ) -> None:
        super().__init__(frame, key, rule, client.view, client.lane.profile.nil)
        self.client = client
        self.path = path
        self.entry: Entry | None = None
        self.floor = 0.0
        self.fetched = False  # it started the fill that it waits for, so it counts as a miss

    def is_followed_by_own_write(self) -> bool:
        return self.client.lane.has_written() and self.key in self.path.coherence.writing

    def settle(self, reply: bytes) -> None:
        rule, path = self.rule, self.path
        if not rule.active or is_error(reply):
            self.finish(reply)
            return
        reads = path.detector.sketch.estimate(self.key)
        if is_nil(reply):
            path.rebuilds.missed(self, reads > 1, reads >= HOT_READS)
            return
        if reads > 1:
            path.rebuilds.found(self.key, rule, self.view, reads >= HOT_READS)
        self.finish(reply)
