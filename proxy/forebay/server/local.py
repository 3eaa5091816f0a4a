"""What every cacheable read does with the local cache: prove an entry, count a hit, start a fill.

A local answer needs a fence sent after `floor`: the read's arrival less the rule's bound. A read
without one is held for the next, but only while its client has nothing in flight.
"""

from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.admission import admits_again, admits_new, note_first_hit
from forebay.cache.rules import Rule, Rules
from forebay.cache.store import WRITTEN_HERE, Entry
from forebay.coherence.coherence import Coherence
from forebay.coherence.fills import Fill
from forebay.coherence.sampling import Sampler, report_violation
from forebay.coherence.tracker import MAX_OPEN_FILLS, Tracker
from forebay.insight.shadow import Shadow
from forebay.rebuild.rebuilds import Rebuilds
from forebay.resp.encoding import bulk
from forebay.server.client import Client
from forebay.server.fallback import Fallback
from forebay.server.gate import Gate
from forebay.sketches.hotkeys import HOT_READS, HotKeyDetector

_HITS_PER_RECORD: Final = HOT_READS - 2  # two reads came before the first hit under a rule
# A copy costs six commands, so a key that is far from expiry has to be more than barely hot.
_HITS_FOR_EARLY_COPY: Final = 5 * _HITS_PER_RECORD
_MANY_HITS: Final = 2 * _HITS_FOR_EARLY_COPY  # from here on, they are recorded so many at a time


@final
class LocalCache:
    def __init__(
        self,
        rules: Rules,
        coherence: Coherence,
        detector: HotKeyDetector,
        rebuilds: Rebuilds,
        gate: Gate,
        shadow: Shadow,
    ) -> None:
        self.rules = rules
        self.coherence = coherence
        self.store = coherence.store
        self.detector = detector
        self.rebuilds = rebuilds
        self.gate = gate
        self.shadow = shadow
        self.sampler = Sampler(coherence)
        self.fallback = Fallback(coherence)

    def follow_rules(self, max_memory: i64) -> None:
        """After the rules have been replaced."""
        rules, coherence = self.rules, self.coherence
        self.store.resize(max_memory if rules.mode == "on" else 0, rules)
        self.shadow.clear()
        coherence.topology.context.heartbeat = min([rule.heartbeat() for rule in rules.all] + [1.0])
        coherence.serves_old_copies = any(rule.stale_if_error > 0 for rule in rules.all)

    def observe(self, name: bytes, key: bytes, rule: Rule, reply: bytes) -> None:
        self.shadow.read(name, rule, reply, self.detector.sketch.estimate(key), monotonic())

    def floor(self, rule: Rule, arrival: float) -> float:
        return max(arrival - rule.max_staleness, self.coherence.blind_write_at)

    def proved_reply(self, client: Client, entry: Entry, floor: float, now: float) -> bytes | None:
        if entry.proved_at() <= floor:
            return None
        if client.writing and entry.key in client.writing:
            return None
        reply = entry.current(now)
        if reply is None or (entry.absent and not entry.source.proves_absence(floor)):
            return None
        if floor > entry.refuted_at:
            report_violation(entry.rule)
            self.store.void(entry)
            return None
        return client.lane.profile.nil if entry.absent and not entry.command else reply

    def prover(self, entry: Entry, now: float) -> Tracker | None:
        """The tracker whose next fence would prove the entry, if there is one."""
        source = entry.source
        if not isinstance(source, Tracker) or not source.is_usable() or entry.current(now) is None:
            return None
        return None if entry.absent and self.coherence.topology.clustered else source

    def old_reply(self, client: Client, entry: Entry, now: float) -> bytes | None:
        reply = self.fallback.copy(entry, now)
        absent = reply is not None and entry.absent and not entry.command
        return client.lane.profile.nil if absent else reply

    def answer_if_unknown(self, client: Client, key: bytes, rule: Rule, now: float) -> bytes | None:
        if not self.rebuilds.shield(rule).is_unknown(key, client.view, now):
            return None
        rule.counters.unknown_ids += 1
        null = None if rule.loads else rule.null_value
        return client.lane.profile.nil if null is None else bulk(null)

    def filter_says_absent(self, client: Client, key: bytes, rule: Rule, now: float) -> bool:
        scope, coherence = client.lane.profile.scope, self.coherence
        return coherence.filters.says_absent(rule, key, scope, now, coherence.blind_write_at)

    def count_rejection(self, client: Client, key: bytes, rule: Rule) -> None:
        rule.counters.bloom_rejections += 1
        self.gate.count_nil(client, key, rule)
        if self.sampler.wants_rejection:
            self.sampler.check_rejection(key, rule, client.lane.profile)

    def count_hit(self, client: Client, entry: Entry, now: float) -> None:
        rule = entry.rule
        rule.counters.hits += 1
        entry.hits += 1
        self.store.touch_if_aging(entry)
        if entry.absent and not entry.command:
            self.gate.count_nil(client, entry.key, rule)
        if self.sampler.wants_hit:
            self.sampler.check_hit(entry, client.lane.profile)
        if entry.hits == 1:
            note_first_hit(entry)
        elif entry.hits > _MANY_HITS:
            if entry.hits % _MANY_HITS == 0:
                self.detector.record(entry.key, _MANY_HITS, now)
        elif entry.hits % _HITS_PER_RECORD == 0:
            self._record_hits(client, entry, now)

    def _record_hits(self, client: Client, entry: Entry, now: float) -> None:
        rule = entry.rule
        self.detector.record(entry.key, _HITS_PER_RECORD, now)
        if entry.absent or entry.command or entry.source is WRITTEN_HERE:
            return
        if rule.loads and entry.hits == _HITS_PER_RECORD:
            self.rebuilds.shield(rule).turned_hot(entry.key, client.view)
        copy_at = _HITS_PER_RECORD if entry.expires_soon else _HITS_FOR_EARLY_COPY
        if entry.hits == copy_at and rule.grace > 0 and entry.expires:
            self.rebuilds.protect(entry.key, rule, client.view)

    def deserves_fill(
        self,
        name: bytes,
        rule: Rule,
        entry: Entry | None,
        reads: i64,
        replaces_read: bool,
        now: float,
    ) -> bool:
        """With `replaces_read`, the client can wait for the fill and need not ask as well."""
        if entry is None:
            sketch = self.detector.sketch
            return admits_new(self.store, sketch, name, rule, reads, replaces_read, now)
        return entry.filler is not None or (entry.current(now) is None and admits_again(entry))

    def filler(self, client: Client, key: bytes, now: float) -> Tracker | None:
        tracker = self.coherence.tracker(client.view, self.coherence.topology.slot_of(key), now)
        if tracker is None or tracker.open_fills >= MAX_OPEN_FILLS or key in self.coherence.writing:
            return None
        return tracker

    def fill(self, tracker: Tracker, entry: Entry, now: float) -> None:
        if entry.size == 0:
            self.store.add(entry, now)
        if entry.filler is not tracker:
            self.store.touch(entry)
            Fill(tracker, entry, self.coherence.topology.table.knows(b"hpttl")).start()
