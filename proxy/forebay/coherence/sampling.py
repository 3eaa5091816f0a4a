"""Checks a few local answers against Redis, by a way that does not rest on fences.

A reply that differs proves nothing yet, since the key may just have been written. The promise is
broken if the old answer is about to be given to a read that arrives a whole bound later.
"""

import logging
from time import monotonic
from typing import Final, final

from forebay.cache.rules import Rule
from forebay.cache.store import Entry
from forebay.coherence.coherence import Coherence
from forebay.resp.encoding import command
from forebay.resp.replies import ARRAY, MAP, elements, is_error, is_nil
from forebay.upstream.endpoint import Profile
from forebay.upstream.lane import Lane
from forebay.upstream.request import NOBODY, Request

log = logging.getLogger(__name__)

SAMPLE_SECONDS: Final = 0.5
MAX_SAMPLE_BYTES: Final = 256 * 1024


@final
class Sampler:
    def __init__(self, coherence: Coherence) -> None:
        self.wants_hit = False
        self.wants_rejection = False
        self._coherence = coherence

    def tick(self, now: float) -> None:
        self.wants_hit = self.wants_rejection = True

    def check_hit(self, entry: Entry, profile: Profile) -> None:
        reply = entry.reply
        if reply is not None and len(reply) <= MAX_SAMPLE_BYTES:
            self.wants_hit = False
            self._send(_HitSample(entry, reply), entry.key, profile)

    def check_rejection(self, key: bytes, rule: Rule, profile: Profile) -> None:
        self.wants_rejection = False
        self._send(_RejectionSample(self._coherence, key, rule, profile.scope), key, profile)

    def _send(self, sample: Request, key: bytes, profile: Profile) -> None:
        sample.slot = self._coherence.topology.slot_of(key)
        Lane(self._coherence.topology, profile, NOBODY).send(sample)


def report_violation(rule: Rule) -> None:
    rule.counters.violations += 1
    if rule.counters.violations == 1:
        log.warning(
            "a local answer under %r was outside its bound; Redis never said so", rule.label
        )


@final
class _HitSample(Request):
    def __init__(self, entry: Entry, served: bytes) -> None:
        super().__init__(entry.command or command(b"GET", entry.key))
        self._entry = entry
        self._served = served
        self._deadline = entry.deadline  # which tells one fill from the next

    def settle(self, reply: bytes) -> None:
        entry = self._entry
        if is_error(reply) and not reply.startswith(b"-WRONGTYPE"):
            return
        entry.rule.counters.samples += 1
        if entry.deadline == self._deadline and not _say_the_same(reply, self._served):
            entry.refuted_at = min(entry.refuted_at, monotonic())


def _say_the_same(one: bytes, other: bytes) -> bool:
    if one == other or (is_nil(one) and is_nil(other)):
        return True
    # The order of a large hash changes as Redis rehashes it.
    listed = one[0] in (ARRAY, MAP) and one[0] == other[0]
    return listed and sorted(elements(one)) == sorted(elements(other))


@final
class _RejectionSample(Request):
    def __init__(self, coherence: Coherence, key: bytes, rule: Rule, scope: bytes) -> None:
        super().__init__(command(b"PTTL", key))
        self._coherence = coherence
        self._key = key
        self._rule = rule
        self._scope = scope
        self._generation = coherence.filters.generation

    def settle(self, reply: bytes) -> None:
        if is_error(reply):
            return
        self._rule.counters.samples += 1
        if reply != b":-2\r\n":
            bound, loop = self._rule.max_staleness, self._coherence.topology.context.loop
            loop.call_later(bound, self._judge, monotonic() + bound)

    def _judge(self, due: float) -> None:
        now = max(monotonic(), due)  # the loop's timers can be early
        filters, rule = self._coherence.filters, self._rule
        # A filter that was built since then would rightly lack a key that is gone again.
        if filters.generation == self._generation and filters.says_absent(
            rule, self._key, self._scope, now, self._coherence.blind_write_at
        ):
            report_violation(rule)
            filters.add(rule, self._key)
