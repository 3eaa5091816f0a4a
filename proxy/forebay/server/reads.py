"""GET and the reads of a hash: local cache, keyspace filter and hot-key detector, then upstream.

Each returns False if the read has to wait for the client's earlier commands.
"""

from time import monotonic
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from forebay.cache.admission import note_waste
from forebay.cache.rules import Rule
from forebay.cache.store import WRITTEN_HERE, Entry
from forebay.coherence.streaks import is_on_streak
from forebay.rebuild.miss import Miss
from forebay.resp.replies import is_error, is_nil
from forebay.server.client import CacheableRead, Client
from forebay.server.gate import Gate
from forebay.server.local import LocalCache
from forebay.sketches.hotkeys import HOT_READS
from forebay.sketches.recent import RecentKeys
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import Request

_MAX_READS_ASIDE: Final = 32


@final
class ReadPath:
    def __init__(self, local: LocalCache) -> None:
        self.local = local
        self._rejected = RecentKeys()

    def get(self, client: Client, frame: bytes, key: bytes, now: float) -> bool:
        local = self.local
        entry = client.view.shelf.strings.get(key)
        rule = local.rules.match(key) if entry is None else entry.rule
        local.gate.count_read(key, rule)
        if rule.knows_ids and (entry is None or entry.absent):
            unknown = local.answer_if_unknown(client, key, rule, now)
            if unknown is not None:
                client.answer(unknown)
                return True
        if entry is not None and self._start_locally(client, frame, entry, now):
            return True
        if rule.bloom and not (rule.loads or rule.paces) and self._reject(client, key, rule, now):
            return True
        slot = client.topology.slot_of(key)
        if not client.lane.is_clear(slot, False):
            return False
        reads = local.detector.record(key, 1, now)
        may_wait = client.lane.in_flight == 0
        if local.deserves_fill(key, rule, entry, reads, may_wait, now):
            tracker = local.filler(client, key, now)
            if tracker is not None:
                entry = entry or Entry(key, rule, client.view.shelf)
                if may_wait:  # before the fill, which can then serve as the fence
                    tracker.fences.await_next(client, entry)
                    self._hold(client, frame, entry, now).fetched = entry.filler is None
                local.fill(tracker, entry, now)
                if may_wait:
                    return True
        if not (
            rule.spreads and reads >= HOT_READS and self._spread(client, frame, key, rule, now)
        ):
            self._forward(client, frame, key, slot, rule, entry, False)
        return True

    def _spread(self, client: Client, frame: bytes, key: bytes, rule: Rule, now: float) -> bool:
        if client.blind_writes or client.muted or client.reads_aside >= _MAX_READS_ASIDE:
            return False
        read = Read(frame, key, rule, client, self.local)
        if not self.local.rebuilds.shield(rule).spread(read, now):
            return False
        client.reads_aside += 1
        client.expect(read)
        return True

    def read_hash(self, client: Client, frame: bytes, key: bytes, now: float) -> bool:
        local, shelf, protocol = self.local, client.view.shelf, client.lane.profile.protocol
        entry = shelf.hash_reads[protocol].get(frame)
        if entry is not None and self._start_locally(client, frame, entry, now):
            return True
        slot = client.topology.slot_of(key)
        if not client.lane.is_clear(slot, False):
            return False
        rule = local.rules.match(key) if entry is None else entry.rule
        # The command is counted too, but only once its key has been seen before.
        is_known = local.detector.record(key, 1, now) > 1
        reads = local.detector.sketch.add(frame, 1) if is_known else 0
        if local.deserves_fill(frame, rule, entry, reads, False, now):
            tracker = local.filler(client, key, now)
            if tracker is not None:
                if entry is None:
                    entry = Entry(key, rule, shelf)
                    entry.command, entry.protocol = frame, protocol
                local.fill(tracker, entry, now)
        self._forward(client, frame, key, slot, rule, entry, True)
        return True

    def _start_locally(self, client: Client, frame: bytes, entry: Entry, now: float) -> bool:
        """Answers the read or holds it, if the entry allows either."""
        if client.blind_writes:
            return False
        local, rule = self.local, entry.rule
        reply = local.proved_reply(client, entry, local.floor(rule, now), now)
        if reply is not None:
            if entry.absent and rule.active and not entry.command:
                self._expect(client, frame, entry).take_hit(entry, reply, now)
            else:
                local.count_hit(client, entry, now)
                client.answer(reply)
            return True
        if rule.stale_if_error > 0 and local.fallback.is_cut_off(entry.key, now, False):
            reply = local.old_reply(client, entry, now)
            if reply is not None:
                rule.counters.stale_hits += 1
                client.answer(reply)
                return True
        tracker = None if client.lane.in_flight else local.prover(entry, now)
        if tracker is None:
            return False
        tracker.fences.await_next(client, entry)
        self._hold(client, frame, entry, now)
        return True

    def _reject(self, client: Client, key: bytes, rule: Rule, now: float) -> bool:
        if client.blind_writes or not self.local.filter_says_absent(client, key, rule, now):
            return False
        if self._rejected.repeats(key, now, rule.lease):
            return False  # so that its readers share one lease
        self.local.count_rejection(client, key, rule)
        client.answer(client.lane.profile.nil)
        return True

    def _expect(self, client: Client, frame: bytes, entry: Entry) -> "Read":
        read = Read(frame, entry.key, entry.rule, client, self.local)
        read.entry = entry
        read.of_hash = bool(entry.command)
        client.expect(read)
        return read

    def _hold(self, client: Client, frame: bytes, entry: Entry, now: float) -> "Read":
        read = self._expect(client, frame, entry)
        read.floor = self.local.floor(entry.rule, now)
        client.held.append(read)
        client.promised += entry.size
        return read

    def _forward(
        self,
        client: Client,
        frame: bytes,
        key: bytes,
        slot: i64,
        rule: Rule,
        entry: Entry | None,
        of_hash: bool,
    ) -> None:
        client.forward_held()
        if rule.active or rule.observed:
            read = Read(frame, key, rule, client, self.local)
            read.entry = None if client.blind_writes else entry
            read.of_hash = of_hash
            client.expect(read)
            read.forward_to(slot)
            return
        request = Request(frame) if of_hash else _PlainGet(frame, key, rule, self.local.gate)
        request.slot = slot
        request.repeatable = True
        rule.counters.misses += 1
        client.expect(request)
        client.lane.send(request)


@final
@mypyc_attr(acyclic=True)
class _PlainGet(Request):
    def __init__(self, frame: bytes, key: bytes, rule: Rule, gate: Gate) -> None:
        super().__init__(frame)
        self._key = key
        self._rule = rule
        self._gate = gate

    def settle(self, reply: bytes) -> None:
        if is_nil(reply) and isinstance(self.recipient, Client):
            self._gate.count_nil(self.recipient, self._key, self._rule)
        self.finish(reply)


@final
@mypyc_attr(acyclic=True)
class Read(Miss, CacheableRead):
    def __init__(
        self, frame: bytes, key: bytes, rule: Rule, client: Client, local: LocalCache
    ) -> None:
        super().__init__(frame, key, rule, client.view, client.lane.profile.nil)
        self.client = client
        self.local = local
        self.entry: Entry | None = None  # until upstream has answered
        self.of_hash = False
        self.floor = 0.0
        self.fetched = False  # it started the fill that it waits for, so it counts as a miss

    def answer_if_proved(self, now: float) -> bool:
        entry = self.entry
        if entry is None:
            return False
        if self.fetched:
            # The fill was sent after this read arrived, and is as good as its own reply.
            reply = entry.current(now) if entry.proved_at() > self.floor else None
            if reply is not None:
                self.rule.counters.misses += 1
                self.settle(self.nil if entry.absent else reply)
        else:
            reply = self.local.proved_reply(self.client, entry, self.floor, now)
            if reply is not None:
                self.take_hit(entry, reply, now)
        return reply is not None

    def take_hit(self, entry: Entry, reply: bytes, now: float) -> None:
        self.local.count_hit(self.client, entry, now)
        if entry.absent and self.rule.active and not self.of_hash:
            self.local.rebuilds.missed(self, True, self.local.detector.is_hot(self.key))
            if self.reply is None:  # Redis is asked after all, about the lease
                self.rule.counters.hits -= 1
                self.rule.counters.misses += 1
            else:
                self.rule.counters.local_nils += 1
        else:
            self.reply = reply

    def forward(self) -> None:
        if self.fetched:
            note_waste(self.rule)
        self.forward_to(self.client.topology.slot_of(self.key))

    def forward_to(self, slot: i64) -> None:
        self.rule.counters.misses += 1
        self.slot = slot
        if self.rule.stale_if_error > 0 and self.entry is not None:
            self.local.fallback.watch(self)
        self.client.lane.send(self)

    def fall_back(self, now: float) -> bool:
        if self.entry is not None and self.local.fallback.is_cut_off(self.key, now, True):
            self._take_old_reply(now)
        return self.entry is None

    def _take_old_reply(self, now: float) -> None:
        entry, self.entry = self.entry, None
        reply = None if entry is None else self.local.old_reply(self.client, entry, now)
        if reply is not None:
            self.rule.counters.stale_hits += 1
            self.finish(reply)

    def return_from_aside(self, value: bytes | None) -> None:
        self.client.reads_aside -= 1
        self.client.wake()
        if value is None:
            self.forward()
        else:
            self.rule.counters.misses += 1
            self.finish(value)

    def pace(self) -> None:
        self.local.rebuilds.shield(self.rule).pace(self)

    def is_followed_by_own_write(self) -> bool:
        return self.key in self.client.writing

    def settle(self, reply: bytes) -> None:
        rule, local = self.rule, self.local
        failed = is_error(reply)
        if failed and is_outage(reply):
            self._take_old_reply(monotonic())
        entry, self.entry = self.entry, None
        if self.reply is not None:
            return
        if not self.of_hash and is_nil(reply):
            local.gate.count_nil(self.client, self.key, rule)
        if rule.observed and not failed and not (self.of_hash and is_nil(reply)):
            local.observe(self.frame if self.of_hash else self.key, self.key, rule, reply)
        if failed or self.of_hash or not rule.active:
            self.finish(reply)
            return
        if entry is not None:
            entry.read_at = max(entry.read_at, self.sent_at)
        reads = local.detector.sketch.estimate(self.key)
        if is_nil(reply):
            if reads <= 1:
                note_waste(rule)
            local.rebuilds.missed(self, reads > 1, reads >= HOT_READS)
            return
        is_kept = entry is not None and entry.source is WRITTEN_HERE
        if reads > 1 and not (is_kept and is_on_streak(entry, self.sent_at)):
            is_restless = entry is not None and entry.reads_to_skip > 0
            local.rebuilds.found(self.key, rule, self.view, reads >= HOT_READS, is_restless)
        self.finish(reply)
