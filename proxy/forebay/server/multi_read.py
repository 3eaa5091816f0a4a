"""MGET, key by key from the local cache.

Keys with a bound of zero are answered all here or all by upstream, so that they stay one snapshot.
Here they are one, since a tracker applies fills and invalidations in the order that Redis ran them.
"""

from time import monotonic
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from forebay.cache.rules import Rule
from forebay.cache.store import Entry
from forebay.coherence.tracker import Tracker
from forebay.commands.slots import slot_of
from forebay.commands.spec import Spec
from forebay.resp.encoding import array, pack
from forebay.resp.replies import elements, is_error, is_nil
from forebay.resp.requests import arguments
from forebay.server.client import CacheableRead, Client
from forebay.server.local import LocalCache
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import Request
from forebay.upstream.split import SlotGroups, Split

MAX_CACHED_KEYS: Final = 1024  # a longer MGET is a scan, and is only forwarded
MAX_LOCAL_BYTES: Final = 16 * 1024 * 1024
_READS_FREE: Final = 2  # one more key in an MGET costs Redis far less than a fill does


@final
@mypyc_attr(acyclic=True)
class _Wanted:
    """A key that has no value yet."""

    def __init__(self, place: i64, key: bytes, rule: Rule, entry: Entry | None) -> None:
        self.place = place
        self.key = key
        self.rule = rule
        self.entry = entry
        self.floor = 0.0

    def may_have_old_copy(self) -> bool:
        return self.entry is not None and self.rule.stale_if_error > 0


@final
class MultiRead(Request, CacheableRead):
    def __init__(self, local: LocalCache, client: Client, spec: Spec, frame: bytes) -> None:
        super().__init__(frame)
        self.repeatable = True
        self._local = local
        self._client = client
        self._view = client.view
        self._spec = spec
        self._values: list[bytes] = []
        self._bytes: i64 = 0
        self._wanted: list[_Wanted] = []
        self._may_fall_back = False
        self._is_plain = False  # upstream's reply is passed on as it is

    def start(self, now: float) -> bool:
        """Returns False if it has to wait for the client's earlier commands."""
        client = self._client
        keys = arguments(self.frame)[1:]
        if not client.lane.is_clear_to_read(keys):
            return False
        trusted = client.blind_writes == 0 and now < self._view.mget_allowed_until
        for key in keys:
            self._values.append(self._look_up(key, trusted, now))
        if not self._wanted:
            client.answer(array(self._values))
            return True
        client.expect(self)
        client.promised += self._bytes
        self._may_fall_back = client.blind_writes == 0 and self._view.mget_allowed_until > 0
        if (
            self._may_fall_back
            and client.coherence.serves_old_copies
            and self._take_old(now, False)
        ):
            return True
        if not (trusted and client.lane.in_flight == 0 and self._hold(now)):
            client.forward_held()
            self._start_fills(now)
            self.forward()
        return True

    def _look_up(self, key: bytes, trusted: bool, now: float) -> bytes:
        local, client = self._local, self._client
        entry = self._view.shelf.strings.get(key)
        rule = local.rules.match(key) if entry is None else entry.rule
        floor = local.floor(rule, now)
        local.gate.count_read(key, rule)
        if trusted and rule.knows_ids and (entry is None or entry.absent):
            reply = local.answer_if_unknown(client, key, rule, now)
            if reply is not None:
                return reply
        if trusted and entry is not None:
            reply = local.proved_reply(client, entry, floor, now)
            if reply is not None and self._fits(reply):
                local.count_hit(client, entry, now)
                return reply
        if trusted and rule.bloom and local.filter_says_absent(client, key, rule, now):
            local.count_rejection(client, key, rule)
            return client.lane.profile.nil
        wanted = _Wanted(len(self._values), key, rule, entry)
        wanted.floor = floor
        self._wanted.append(wanted)
        return b""

    def _fits(self, reply: bytes) -> bool:
        self._bytes += len(reply)
        return self._bytes <= MAX_LOCAL_BYTES

    def _hold(self, now: float) -> bool:
        for wanted in self._wanted:
            if wanted.entry is None or self._local.prover(wanted.entry, now) is None:
                return False
        for wanted in self._wanted:
            entry = wanted.entry
            assert entry is not None
            assert isinstance(entry.source, Tracker)
            entry.source.fences.await_next(self._client, entry)
            self._client.promised += entry.size
        self._client.held.append(self)
        return True

    def answer_if_proved(self, now: float) -> bool:
        for wanted in self._wanted:
            entry = wanted.entry
            assert entry is not None
            reply = self._local.proved_reply(self._client, entry, wanted.floor, now)
            if reply is None or not self._fits(reply):
                return False
            self._values[wanted.place] = reply
        for wanted in self._wanted:
            assert wanted.entry is not None
            self._local.count_hit(self._client, wanted.entry, now)
        self.reply = array(self._values)
        return True

    def _start_fills(self, now: float) -> None:
        local, shelf = self._local, self._view.shelf
        for wanted in self._wanted:
            key, rule = wanted.key, wanted.rule
            reads = local.detector.record(key, 1, now) - _READS_FREE
            entry = shelf.strings.get(key)  # an earlier key's fill may have added or evicted it
            if local.deserves_fill(key, rule, entry, reads, False, now):
                tracker = local.filler(self._client, key, now)
                if tracker is not None:
                    local.fill(tracker, entry or Entry(key, rule, shelf), now)

    def forward(self) -> None:
        words = [b"MGET"]
        self._is_plain = len(self._wanted) == len(self._values)
        if not self._is_plain:
            self.frame = pack(words + [wanted.key for wanted in self._wanted])
        for wanted in self._wanted:
            wanted.rule.counters.misses += 1
            words.append(wanted.key)
            self._is_plain = self._is_plain and not wanted.rule.observed
        if self._may_fall_back and all(each.may_have_old_copy() for each in self._wanted):
            self._local.fallback.watch(self)
        elif self._is_plain:  # freed now, they are still in the processor's cache
            self._wanted, self._values, self._may_fall_back = [], [], False
        self._send(words)

    def _send(self, words: list[bytes]) -> None:
        lane = self._client.lane
        if lane.topology.clustered:
            groups = SlotGroups(words[1:])
            if len(groups.first) > 1:
                Split(lane, self, self._spec, words, groups).start()
                return
            self.slot = slot_of(words[1])
            if len(words) > 2:
                lane.guard(self.slot, False)
        lane.send(self)

    def fall_back(self, now: float) -> bool:
        if self.reply is not None:
            return True
        for wanted in self._wanted:
            if self._local.fallback.is_cut_off(wanted.key, now, True):
                self._take_old(now, True)
                return True
        return False

    def _take_old(self, now: float, failed: bool) -> bool:
        """For the keys of silent nodes; or, once it has `failed`, for all keys or none."""
        local = self._local
        left: list[_Wanted] = []
        served: list[Rule] = []
        for wanted in self._wanted:
            entry, reply = wanted.entry, None
            if entry is not None and (failed or local.fallback.is_cut_off(wanted.key, now, False)):
                reply = local.old_reply(self._client, entry, now)
            if reply is not None and self._fits(reply):
                self._values[wanted.place] = reply
                served.append(wanted.rule)
            elif failed:
                return False
            else:
                left.append(wanted)
        for rule in served:
            rule.counters.stale_hits += 1
        self._wanted = left
        if not left:
            self.finish(array(self._values))
        return not left

    def settle(self, reply: bytes) -> None:
        if self.reply is not None:
            return
        now = monotonic()
        if is_error(reply):
            if not is_outage(reply):
                self._view.mget_allowed_until = 0.0
            if not (is_outage(reply) and self._may_fall_back and self._take_old(now, True)):
                self.finish(reply)
            return
        self._view.mget_allowed_until = now + self._local.coherence.max_age
        if self._is_plain:
            self._count_nils(reply)
            self.finish(reply)
            return
        for wanted, value in zip(self._wanted, elements(reply), strict=True):
            self._values[wanted.place] = value
            if wanted.rule.observed:
                self._local.observe(wanted.key, wanted.key, wanted.rule, value)
            if is_nil(value):
                self._local.gate.count_nil(self._client, wanted.key, wanted.rule)
        self.finish(array(self._values))

    def _count_nils(self, reply: bytes) -> None:
        if self._client.lane.profile.nil in reply:
            for key, value in zip(arguments(self.frame)[1:], elements(reply), strict=True):
                if is_nil(value):
                    self._local.gate.count_nil(self._client, key, self._local.rules.match(key))
