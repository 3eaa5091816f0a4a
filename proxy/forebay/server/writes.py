"""The write path: jitter on the way out, and the upkeep of what mirrors the written keys."""

import random
import time
from math import inf
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from forebay.cache.jitter import add_jitter, milliseconds_at, ttl_place
from forebay.cache.nulls import cap_ttl, sets_null
from forebay.cache.rules import Rule
from forebay.cache.store import SOON_SECONDS
from forebay.coherence.coherence import count_down
from forebay.coherence.streaks import is_on_streak, take_set
from forebay.commands.slots import NO_SLOT
from forebay.commands.spec import WRITES_ANY, WRITES_SILENTLY, Spec
from forebay.insight.shadow import JITTER
from forebay.rebuild.companions import Companions, Upkeep
from forebay.rebuild.second_delete import SecondDeletes
from forebay.resp.encoding import OK, bulk, pack
from forebay.resp.replies import is_error, is_nil
from forebay.resp.requests import arguments, parse_integer
from forebay.server.client import Client
from forebay.server.local import LocalCache
from forebay.upstream.lane import MAY_HAVE_RUN, Lane
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import NOBODY

MAX_REWRITTEN_BYTES: Final = 16 * 1024 * 1024
_CREATE_NOTHING: Final = frozenset(b"del unlink getdel getex expire pexpire persist".split())


@final
class WritePath:
    def __init__(
        self, local: LocalCache, companions: Companions, second_deletes: SecondDeletes
    ) -> None:
        self.rules = local.rules
        self.coherence = local.coherence
        self.detector = local.detector
        self.rebuilds = local.rebuilds
        self.shadow = local.shadow
        self.gate = local.gate
        self.companions = companions
        self.second_deletes = second_deletes


@final
@mypyc_attr(acyclic=True)
class _RuledKey:
    def __init__(self, key: bytes, rule: Rule, database: i64) -> None:
        self.key = key
        self.rule = rule
        self.database = database
        self.was_set = False  # by the last command that wrote it
        self.was_deleted = False
        self.wants_copy = False
        self.value = b""  # what a GET would reply, if the local copy may be taken from this SET
        self.ttl = inf


@final
@mypyc_attr(acyclic=True)
class Write(Upkeep):
    """One command or one transaction: `include` each command, then `launch`, send, `follow`."""

    def __init__(self, path: WritePath, client: Client) -> None:
        super().__init__(b"")
        self.writes = True
        self.is_one_command = False
        self.database = client.lane.profile.database
        self._path = path
        self._client = client
        self._view = client.view
        self._plain_key: bytes | None = None  # most writes have no other, and need no list
        self._other_plain_keys: list[bytes] | None = None
        self._ruled: dict[object, _RuledKey] | None = None
        self._rules_version = path.rules.version
        self._blind = False
        self._silent = False
        self._result: bytes | None = None

    def include(self, spec: Spec, frame: bytes, first: bytes, words: list[bytes] | None) -> bytes:
        """Notes what the command writes, and returns it as it is to be sent.

        `words` are its arguments, if they have been split already.
        """
        self._blind = self._blind or spec.effect >= WRITES_ANY
        self._silent = self._silent or spec.effect == WRITES_SILENTLY
        rules = self._path.rules
        if spec.keyed_by_first or spec.guessed:
            self._path.gate.count_written(self._client, first)
        if spec.keyed_by_first:
            rule = rules.match(first)
            rule.counters.others += 1
            if not rule.active:
                self._include_plain(spec, frame, first, rule)
                return frame
            if len(frame) > MAX_REWRITTEN_BYTES:  # that would take several copies of it
                self._include_ruled(b"", [], first, rule)
                return frame
            words = arguments(frame)
            return pack(words) if self._include_ruled(spec.name, words, first, rule) else frame
        words = words or arguments(frame)
        rewritten = False
        for key in spec.written_keys(words):
            if not spec.guessed:
                self._path.gate.count_written(self._client, key)
            rule = rules.match(key)
            rule.counters.others += 1
            if rule.active:
                rewritten = self._include_ruled(spec.name, words, key, rule)
            else:
                self._include_plain(spec, frame, key, rule)
        return pack(words) if rewritten else frame

    def _include_plain(self, spec: Spec, frame: bytes, key: bytes, rule: Rule) -> None:
        if self._plain_key is None:
            self._plain_key = key
        elif self._other_plain_keys is None:
            self._other_plain_keys = [key]
        else:
            self._other_plain_keys.append(key)
        if rule.announces and spec.name not in _CREATE_NOTHING:
            self._path.rebuilds.shield(rule).was_set(key)
        if spec.sets_string and not rule.mode:
            self._path.gate.advisor.was_set(key)
        if rule.observed:
            self._path.shadow.written(key, rule, spec.sets_string)
            if spec.sets_string and rule.mode and len(frame) <= MAX_REWRITTEN_BYTES:
                words = arguments(frame)
                place = ttl_place(spec.name, words, rule)
                if place and add_jitter(words, place, rule, random.random):
                    rule.counters.count_saving(JITTER, 1)

    def _include_ruled(self, name: bytes, words: list[bytes], key: bytes, rule: Rule) -> bool:
        ruled = self._note(key, rule, self.database)
        follows_set, ruled.was_set = ruled.was_set, name == b"mset"
        ruled.was_deleted = name in (b"del", b"unlink")
        ruled.wants_copy = False
        ruled.value = b""
        place = 0
        if name in (b"set", b"setex", b"psetex") and sets_null(name, words, rule):
            rule.counters.sets += 1
            return cap_ttl(name, words, rule, time.time())
        if rule.announces and name not in _CREATE_NOTHING:
            self._path.rebuilds.shield(rule).was_set(key)
        if name in (b"set", b"setex", b"psetex"):
            place = ttl_place(name, words, rule)
            ruled.was_set = name == b"set" and len(words) == 3
            rule.counters.sets += 1
            if self.is_one_command and rule.keeps_sets and (place or ruled.was_set):
                self._note_value(ruled, words, place)
        elif name == b"mset":
            rule.counters.sets += 1
        elif name in (b"expire", b"pexpire") and follows_set and len(words) == 3:
            place = 2
        elif name == b"move" or (name == b"copy" and len(words) > 4):
            self._note_destination(words, key, rule)
        if not place:
            return False
        ruled.wants_copy = rule.grace > 0 and (rule.grace_for_all or self._needs_copy_now(ruled))
        if not add_jitter(words, place, rule, random.random):
            return False
        rule.counters.jittered += 1
        return True

    def _note_value(self, ruled: _RuledKey, words: list[bytes], ttl_place: int) -> None:
        if ruled.key in self._view.shelf.strings:
            ruled.value = bulk(words[3 if ttl_place == 2 else 2])
            if ttl_place:
                ruled.ttl = milliseconds_at(words, ttl_place) / 1000

    def _needs_copy_now(self, ruled: _RuledKey) -> bool:
        """The next SET of a streak would replace it. Reads ask for one after the last."""
        if ruled.value and ruled.ttl >= SOON_SECONDS:
            entry = self._view.shelf.strings.get(ruled.key)
            if is_on_streak(entry, self._client.active_at):
                return False
        return self._path.detector.is_hot(ruled.key)

    def _note_destination(self, words: list[bytes], key: bytes, rule: Rule) -> None:
        """MOVE and COPY with DB write the key in another database, where its companion is too."""
        options = [word.upper() for word in words[3:-1]]
        place = 4 + options.index(b"DB") if b"DB" in options else 2
        database = parse_integer(words[place])
        if database is not None and 0 <= database < 2**31:
            self._note(key, rule, database)

    def _note(self, key: bytes, rule: Rule, database: i64) -> _RuledKey:
        if self._ruled is None:
            self._ruled = {}
        own_database = database == self._client.lane.profile.database
        name = key if own_database else (int(database), key)
        ruled = self._ruled.get(name)
        if ruled is None:
            ruled = self._ruled[name] = _RuledKey(key, rule, database)
        return ruled

    def launch(self) -> None:
        """Just before it is sent."""
        rules, lane = self._path.rules, self._client.lane
        if self._rules_version != rules.version:  # a reload came in the middle of a transaction
            for key in [self._plain_key, *(self._other_plain_keys or [])]:
                if key is not None and rules.match(key).active:
                    self._note(key, rules.match(key), self.database)
        if self._blind:
            self._client.blind_writes += 1
        if self._silent:
            self._path.coherence.void_everything()
        if self._ruled is not None:
            for ruled in self._ruled.values():
                writing = self._client.writing
                writing[ruled.key] = writing.get(ruled.key, 0) + 1
                if not ruled.value:  # else others read the old value until this is acknowledged
                    self._path.coherence.void(ruled.key)
                self._path.coherence.write_sent(ruled.key, ruled.rule)
                self._path.rebuilds.writing(ruled.key, self._view, self._client)
                if ruled.rule.loads:  # or a load could land between a DEL and the end of its lease
                    slot = self._path.coherence.topology.slot_of(ruled.key)
                    self._path.companions.remove(lane, [ruled.key], slot, self)

    def follow(self) -> None:
        """Just after it is sent: renews or removes the companions of its keys."""
        if self._ruled is not None:
            lane = self._client.lane
            here = lane.profile.database
            self._tend(lane, [ruled for ruled in self._ruled.values() if ruled.database == here])

    def _tend(self, lane: Lane, keys: list[_RuledKey]) -> None:
        companions, clustered = self._path.companions, lane.topology.clustered
        unwanted: list[bytes] = []
        for ruled in keys:
            slot = lane.topology.slot_of(ruled.key)
            if ruled.wants_copy:
                companions.copy(lane, ruled.key, slot, ruled.rule, self)
            elif clustered:
                companions.remove(lane, [ruled.key], slot, self)
            else:
                unwanted.append(ruled.key)
        if unwanted:
            companions.remove(lane, unwanted, NO_SLOT, self)

    def settle(self, reply: bytes) -> None:
        coherence, lane = self._path.coherence, self._client.lane
        self._result = reply
        if self._plain_key is not None:
            coherence.void(self._plain_key)
        if self._other_plain_keys is not None:
            for key in self._other_plain_keys:
                coherence.void(key)
        if self._blind:
            self._client.blind_writes -= 1
            if not is_outage(reply) and not reply.startswith(b"-EXECABORT"):
                coherence.blind_write_answered(self.slot)
        if self._rules_version != self._path.rules.version:
            coherence.blind_write_answered(self.slot)  # its keys may be under another rule by now
        if self._silent:
            coherence.void_everything()
        if self._ruled is not None:
            self._settle_ruled(self._ruled, lane, reply)
        self.step_done()

    def _settle_ruled(self, keys: dict[object, _RuledKey], lane: Lane, reply: bytes) -> None:
        if self.detoured:
            self.follow()  # the first round ran before the write did
        for ruled in keys.values():
            self._end_flight(ruled, reply)
            if ruled.rule.spreads:  # with the write's own reply, since reads may go aside at once
                self._path.rebuilds.shield(ruled.rule).keep_at_primary(ruled.key)
            if ruled.database != lane.profile.database:
                profile = lane.profile.with_database(ruled.database)
                self._tend(Lane(lane.topology, profile, NOBODY), [ruled])
            if ruled.was_deleted and ruled.rule.double_delete > 0 and _may_have_run(reply):
                profile = lane.profile.with_database(ruled.database)
                self._path.second_deletes.schedule(ruled.key, ruled.rule, profile)

    def _end_flight(self, ruled: _RuledKey, reply: bytes) -> None:
        coherence, key = self._path.coherence, ruled.key
        count_down(self._client.writing, key)
        entry = self._view.shelf.strings.get(key) if ruled.value and reply == OK else None
        if entry is not None and entry.rule is ruled.rule:
            take_set(coherence, entry, self, None if ruled.wants_copy else ruled.value, ruled.ttl)
            if ruled.wants_copy:  # the next read tracks the key, so that a direct DEL is noticed
                entry.reads_to_skip = 0
        else:
            coherence.write_answered(key, ruled.rule)

    def has_arrived(self) -> bool:
        return self._result is not None

    def step_done(self) -> None:
        self.steps_open -= 1
        if self.steps_open or self._result is None:
            return
        if self._ruled is not None:
            for ruled in self._ruled.values():
                self._path.rebuilds.written(ruled.key, self._view)
                if ruled.rule.loads or ruled.rule.paces:
                    self._path.rebuilds.shield(ruled.rule).written(ruled.key, self._view)
        self.finish(self._result)


def _may_have_run(reply: bytes) -> bool:
    return not reply or MAY_HAVE_RUN.encode() in reply or not (is_error(reply) or is_nil(reply))
