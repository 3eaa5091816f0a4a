"""One missing key, from its first reader until nobody here waits for it or holds its lease.

Readers are served in rounds, each with one claim in Redis that was sent after they arrived. So a
grace copy is never kept here, and what another sidecar has deleted cannot come back.
"""

import asyncio
import secrets
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any

from forebay.coherence.coherence import Coherence
from forebay.rebuild import miss as outcomes
from forebay.rebuild.companions import Companions, claim_frame, companion_of, release_frame
from forebay.rebuild.leases import Lease, Leases
from forebay.rebuild.miss import Miss
from forebay.rebuild.restraint import Restraint
from forebay.resp.encoding import bulk, command, decode
from forebay.resp.replies import first_error, is_error
from forebay.upstream.lane import Lane
from forebay.upstream.request import NOBODY, Call, Recipient
from forebay.upstream.waiting import wait_for_event

POLL_SECONDS = 0.05  # only where the key cannot be watched
_UNWATCHED_SECONDS = 0.005
_CLAIM_SECONDS = 0.5  # the least time that Redis gets to say whether there is a copy


@dataclass
class Shared:
    coherence: Coherence
    companions: Companions
    leases: Leases
    restraint: Restraint


class Flight:
    def __init__(self, shared: Shared, first: Miss) -> None:
        self.lease: Lease | None = None  # held by a client of this sidecar
        self._shared = shared
        self._key, self._rule, self._view = first.key, first.rule, first.view
        self._subject = (first.key, first.view)
        self._slot = shared.coherence.topology.slot_of(first.key)
        self._companion = companion_of(first.key, self._slot)
        self._lane = Lane(shared.coherence.topology, first.view.upkeep_profile, NOBODY)
        self._readers: list[Miss] = []
        self._holder = b""  # the token that the last claim saw
        self._lease_ends = 0.0
        self._lease_seconds = first.rule.lease
        self._patience = max(first.rule.rebuild_wait, _CLAIM_SECONDS)
        self._anyone_waited = False
        self._yielded: set[Recipient] = set()
        self._stirred = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf

    def join(self, reader: Miss) -> None:
        reader.gives_up_at = monotonic() + self._patience
        self._readers.append(reader)
        self._stirred.set()
        self._wake_at(reader.gives_up_at)

    def undecided_reads(self, client: Recipient) -> list[Miss]:
        return [
            read
            for read in self._readers
            if read.recipient is client
            and not read.is_decided
            and not (read.waiting or read.rebuilt)
        ]

    def notice_write(self) -> None:
        """A write through this sidecar has ended the lease in Redis."""
        if self.lease is not None:
            self.lease.token = b""
        for reader in self._readers:
            reader.rebuilt = True
        self.notice_change()

    def notice_change(self) -> None:
        self._stirred.set()

    async def run(self) -> None:
        watchers = self._view.watchers
        watchers[self._key] = watchers[self._companion] = self.notice_change
        try:
            while self._readers or self._is_busy():
                self._stirred.clear()
                await self._end_finished_lease()
                if self._readers:
                    await self._claim()
                if (self._readers or self._is_busy()) and not self._stirred.is_set():
                    await self._await_change()
        finally:
            del watchers[self._key], watchers[self._companion]
            if self._timer is not None:
                self._timer.cancel()
            for reader in self._readers:
                if not reader.is_decided:
                    self._give_up(reader, outcomes.UNPROTECTED)

    def _is_busy(self) -> bool:
        return self.lease is not None

    def _tries_again(self, readers: list[Miss]) -> bool:
        return False

    def _give_up(self, reader: Miss, outcome: str) -> None:
        reader.conclude(outcome, None)

    async def _end_finished_lease(self) -> None:
        lease = self.lease
        if lease is None or self._shared.leases.live(self._subject, monotonic()) is lease:
            return
        self.lease = None
        if lease.holder.left or monotonic() >= lease.ends:
            self._rule.counters.count_rebuild(outcomes.ABANDONED)
        if lease.token:
            await self._lane.call(release_frame(self._key, self._slot, lease.token), self._slot)

    async def _claim(self) -> None:
        served = list(self._readers)
        token = secrets.token_hex(8).encode()
        tells_holder = self.lease is None and not self._rule.loads
        terms = (token, self._lease_seconds, self._tries_again(served), tells_holder)
        call, asked_at = Call(claim_frame(self._key, self._slot, self._rule, *terms)), monotonic()
        call.slot, call.writes, call.patient = self._slot, True, False
        self._lane.send(call)
        reply = await call.result
        if is_error(reply):
            self._shared.companions.refused(reply)
            reply = await self._lane.call(command(b"GET", self._key), self._slot)
            value = None if is_error(reply) else decode(reply)
            verdict: list[Any] = [b"", 0, None] if value is None else [value]
        else:
            verdict = decode(reply)
        served = [reader for reader in served if not reader.is_decided]
        if len(verdict) == 1:
            self._hand_out_value(served, bulk(verdict[0]))
        else:
            self._holder, milliseconds, copy = verdict
            self._lease_ends = monotonic() + milliseconds / 1000
            self._serve(served, token, copy, asked_at)
        self._readers = [reader for reader in self._readers if not reader.is_decided]

    def _serve(
        self, readers: list[Miss], token: bytes, copy: bytes | None, asked_at: float
    ) -> None:
        if copy is not None and self._rule.paces and readers:
            readers[0].copy = bulk(copy)
        self._hand_out_copy_or_wait(self._settle_lease(readers, token), copy)

    def _hand_out_value(self, readers: list[Miss], value: bytes) -> None:
        self._shared.leases.end(self._subject)
        if self._anyone_waited:
            self._anyone_waited = False
            self._shared.restraint.waits_ended(self._key, self._rule, False, monotonic())
        for reader in readers:
            reader.conclude(outcomes.VALUE, value)
        if self.lease is not None:
            self._stirred.set()

    def _settle_lease(self, readers: list[Miss], token: bytes) -> list[Miss]:
        """Gives a lease that is free to the first reader, and returns the others."""
        leases, now = self._shared.leases, monotonic()
        lease = leases.live(self._subject, now)
        if self._holder not in (token, b""):
            if lease is None or lease.token != self._holder:
                self._shared.restraint.lease_was_contended()
            return readers
        if lease is None or (lease.token and self._holder):
            first = next((reader for reader in readers if not reader.recipient.left), None)
            holder = NOBODY if first is None else first.recipient
            lease = leases.grant(self._subject, holder, now + self._rule.lease)
            if first is None:
                leases.end(self._subject)
                self._stirred.set()
            else:
                first.conclude(outcomes.LEASED, None)
        lease.token = self._holder or lease.token
        self.lease, self._lease_ends = lease, lease.ends
        return [reader for reader in readers if not reader.is_decided]

    def _hand_out_copy_or_wait(self, readers: list[Miss], copy: bytes | None) -> None:
        now = monotonic()
        lease = self._shared.leases.live(self._subject, now)
        reply = None if copy is None else bulk(copy)
        if lease and reply:
            lease.owes_nil = False
        for reader in readers:
            if reply is not None:
                reader.conclude(outcomes.GRACE_COPY, reply)
            elif reader.waiting and not reader.recipient.left:
                continue
            elif lease and lease.grants_recheck(reader.recipient):
                reader.conclude(outcomes.RECHECKED, None)
            elif reader.recipient.left:
                reader.conclude(outcomes.UNPROTECTED, None)
            elif not self._shared.restraint.allows_waits(self._rule, now):
                self._shared.restraint.stop_protecting(self._key, now)
                reader.conclude(outcomes.UNPROTECTED, None)
            else:
                reader.waiting = True
                reader.gives_up_at = min(reader.gives_up_at, now + self._rule.rebuild_wait)
                if lease is None or lease.holder is not reader.recipient:
                    reader.yields_at = (now + reader.gives_up_at) / 2
                    self._note_awaited()
                self._rule.counters.count_rebuild(outcomes.WAITED)
                self._anyone_waited = True
                self._wake_at(_due(reader))

    def _note_awaited(self) -> None:
        if self.lease is not None:
            self.lease.holder.is_awaited = True

    def _wake_at(self, due: float) -> None:
        if due < self._timer_due:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_due = due
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(due - monotonic() + 0.001, self._time_out_waiters)

    def _time_out_waiters(self) -> None:
        """Runs on a timer of its own, so that a slow claim cannot stretch a wait."""
        now = monotonic()
        for reader in self._readers:
            if not reader.is_decided and reader.gives_up_at <= now:
                self._give_up(reader, outcomes.TIMED_OUT)
                if reader.waiting and self._anyone_waited:
                    self._anyone_waited = False
                    self._shared.restraint.waits_ended(self._key, self._rule, True, now)
            elif not reader.is_decided and reader.yields_at <= now:
                self._break_deadlock(reader)
        self._readers = [reader for reader in self._readers if not reader.is_decided]
        self._timer_due = inf
        self._wake_at(min(map(_due, self._readers), default=inf))

    def _break_deadlock(self, reader: Miss) -> None:
        """A pipeline cannot rebuild the keys of its own leases until this read is answered, and
        this key's holder may be waiting for those. One nil is enough to free it."""
        client, reader.yields_at = reader.recipient, inf
        if client.won_lease and client.is_awaited and client not in self._yielded:
            self._yielded.add(client)
            self._give_up(reader, outcomes.UNPROTECTED)

    async def _await_change(self) -> None:
        """Has Redis announce the next write of the key or its companion, and waits for that."""
        # Most leases end within moments by a write through here, which needs no watch.
        if not self._readers and await wait_for_event(self._stirred, _UNWATCHED_SECONDS):
            return
        pause = self._lease_ends - monotonic()
        seen = await self._watch()
        if seen is None:
            pause = min(pause, POLL_SECONDS) if self._readers else pause
        elif seen != (False, self._holder) and (self._holder or seen[0]):
            # Someone wrote the key, perhaps around Forebay, or the lease has passed on.
            lease = self.lease
            if lease is not None and self._shared.leases.live(self._subject, monotonic()) is lease:
                self._shared.leases.end(self._subject)
            return
        await wait_for_event(self._stirred, max(pause, 0) + 0.001)

    async def _watch(self) -> tuple[bool, bytes] | None:
        """Whether the key exists and who holds the lease, or None if they cannot be tracked."""
        tracker = self._shared.coherence.tracker(self._view, self._slot, monotonic())
        if tracker is None:
            return None
        call = Call(command(b"PTTL", self._key))
        if self._holder:
            call.frame = command(b"HMGET", self._companion, b"holder", b"awaited") + call.frame
            call.more_replies = 1
        tracker.link.send(call)
        # A stuck tracking link must not hold up the readers that arrive meanwhile.
        await asyncio.wait([call.result], timeout=POLL_SECONDS)
        if not call.result.done():
            return None
        replies = [*(call.earlier or []), call.result.result()]
        if first_error(replies) is not None:
            return None
        holder, awaited = decode(replies[0]) if self._holder else (None, None)
        if holder and holder == awaited:
            self._note_awaited()
        return decode(replies[-1]) != -2, holder or b""


def _due(reader: Miss) -> float:
    return min(reader.gives_up_at, reader.yields_at)
