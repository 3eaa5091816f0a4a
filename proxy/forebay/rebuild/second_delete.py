"""`double_delete`: deletes a key again, in case a slow reader has put the old value back."""

import asyncio
from collections import OrderedDict
from time import monotonic

from forebay.cache.rules import Rule
from forebay.coherence.coherence import Coherence
from forebay.rebuild.companions import Companions, Upkeep
from forebay.resp.encoding import command
from forebay.resp.replies import is_error
from forebay.upstream.endpoint import Profile
from forebay.upstream.lane import Lane
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import NOBODY

MAX_PENDING_BYTES = 16 * 1024 * 1024
_OVERHEAD = 300
_BATCH = 512  # per turn of the loop
_LONGEST_WAIT_AT_SHUTDOWN = 1.0
_RETRY_SECONDS = 0.5

SENT = "sent"
EARLY = "early"  # sent before its time, for lack of room or at shutdown
FAILED = "failed"
OUTCOMES = (SENT, EARLY, FAILED)

# By key and scope, in the order in which they are due.
_Queue = OrderedDict[tuple[bytes, bytes], tuple[float, Profile]]


class SecondDeletes:
    def __init__(self, coherence: Coherence, companions: Companions) -> None:
        self.coherence = coherence
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.in_flight = 0
        self._companions = companions
        self._queues: dict[Rule, _Queue] = {}
        self._profiles: dict[bytes, Profile] = {}
        self._bytes = 0

    def pending(self) -> int:
        return sum([len(queue) for queue in self._queues.values()])

    def schedule(self, key: bytes, rule: Rule, profile: Profile, at_least: float = 0.0) -> None:
        queue = self._queues.get(rule)
        if queue is None:
            queue = self._queues[rule] = OrderedDict()
            self._wake(rule, rule.double_delete)
        shared = self._profiles.get(profile.scope)
        if shared is None:
            shared = self._profiles[profile.scope] = profile.with_protocol(3).apart()
        if queue.pop((key, profile.scope), None) is None:  # else one later delete does for both
            self._bytes += len(key) + _OVERHEAD
        queue[key, profile.scope] = (monotonic() + max(rule.double_delete, at_least), shared)
        while self._bytes > MAX_PENDING_BYTES:
            fullest = max(self._queues, key=lambda each: len(self._queues[each]))
            self._send_oldest(fullest, EARLY)

    def _wake(self, rule: Rule, seconds: float) -> None:
        self.coherence.topology.context.loop.call_later(seconds, self._send_due, rule)

    def _send_due(self, rule: Rule) -> None:
        queue, now = self._queues[rule], monotonic()
        for _ in range(_BATCH):
            if not queue:
                del self._queues[rule]
                if not self._queues:
                    self._profiles.clear()
                return
            due = next(iter(queue.values()))[0]
            if due > now:
                self._wake(rule, due - now + 0.001)
                return
            self._send_oldest(rule, SENT)
        self._wake(rule, 0.001)

    def _send_oldest(self, rule: Rule, outcome: str) -> None:
        (key, _scope), (_due, profile) = self._queues[rule].popitem(last=False)
        self._bytes -= len(key) + _OVERHEAD
        self.in_flight += 1
        lane = Lane(self.coherence.topology, profile, NOBODY)
        delete = _Delete(self, key, rule, profile, outcome)
        self.coherence.write_sent(key, rule)
        self._companions.remove(lane, [key], delete.slot, delete)
        lane.send(delete)

    async def flush(self, seconds: float) -> None:
        """Lets those that are nearly due have their delay, and then sends all."""
        now = monotonic()
        dues = [next(reversed(queue.values()))[0] for queue in self._queues.values() if queue]
        await asyncio.sleep(min(max([now, *dues]) - now, _LONGEST_WAIT_AT_SHUTDOWN))
        deadline = monotonic() + seconds
        while (self.pending() or self.in_flight) and monotonic() < deadline:
            for rule, queue in self._queues.items():
                while queue:
                    self._send_oldest(rule, EARLY)
            await asyncio.sleep(0.01)


class _Delete(Upkeep):
    def __init__(
        self, owner: SecondDeletes, key: bytes, rule: Rule, profile: Profile, outcome: str
    ) -> None:
        super().__init__(command(b"DEL", key))
        self.slot = owner.coherence.topology.slot_of(key)
        self.writes = True
        self._owner = owner
        self._key = key
        self._rule = rule
        self._profile = profile
        self._outcome = outcome

    def settle(self, reply: bytes) -> None:
        self._owner.coherence.write_answered(self._key, self._rule)
        if is_outage(reply) and self._outcome == SENT:
            self._owner.schedule(self._key, self._rule, self._profile, _RETRY_SECONDS)
        else:
            self._owner.outcomes[FAILED if is_error(reply) else self._outcome] += 1
        self.step_done()

    def step_done(self) -> None:
        self.steps_open -= 1
        if not self.steps_open:
            self._owner.in_flight -= 1
