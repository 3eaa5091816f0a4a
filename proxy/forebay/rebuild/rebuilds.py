"""Takes the reads under a rule that found nothing, and lets one of them rebuild the key."""

from collections import OrderedDict
from time import monotonic
from typing import final

from forebay.cache.rules import Rule
from forebay.coherence.coherence import Coherence
from forebay.coherence.view import View
from forebay.rebuild import miss as outcomes
from forebay.rebuild.companions import Companions
from forebay.rebuild.flight import Flight, Shared
from forebay.rebuild.leases import Leases, Subject
from forebay.rebuild.miss import Miss
from forebay.rebuild.restraint import Restraint
from forebay.rebuild.shield import NO_SHIELD, Shield
from forebay.upstream.lane import Lane
from forebay.upstream.request import NOBODY, Recipient
from forebay.upstream.waiting import spawn

MAX_FLIGHTS = 1024  # and as many again for hot keys, so that a flood of misses cannot shut them out
_MAX_COPIES_REMEMBERED = 8192
_RECOPY_SECONDS = 1.0  # for a key that is written too often to be tracked


@final
class _Copy:
    def __init__(self, rule: Rule, made_at: float) -> None:
        self.rule = rule
        self.made_at = made_at
        self.is_outdated = False  # by a write through this sidecar


class Rebuilds:
    def __init__(self, coherence: Coherence, companions: Companions) -> None:
        self._leases = Leases()
        self._restraint = Restraint()
        self.shared = Shared(coherence, companions, self._leases, self._restraint)
        self.shields: dict[Rule, Shield] = {}
        self.flights: dict[Subject, Flight] = {}
        self._copied: OrderedDict[Subject, _Copy] = OrderedDict()
        coherence.on_announcement.append(self._announced)

    def missed(self, read: Miss, repeated: bool, hot: bool) -> None:
        if read.rule.loads:
            self.shield(read.rule).load(read)
            return
        subject, now = (read.key, read.view), monotonic()
        if self._restraint.is_never_set(read.key, now):
            read.conclude(outcomes.UNPROTECTED, None)
            return
        if read.is_followed_by_own_write() and self._answer_before_write(read, now):
            return
        flight = self.flights.get(subject)
        if flight is None:
            has_holder = self._leases.live(subject, now) is not None
            has_room = len(self.flights) < MAX_FLIGHTS * (2 if hot else 1)
            if has_holder and not has_room:
                read.conclude(outcomes.UNPROTECTED, None)
                return
            worth_a_claim = (
                has_holder or repeated or read.rule.paces or self._restraint.allows_cold_lease(now)
            )
            if not has_room or not worth_a_claim:
                self._leases.grant(subject, read.recipient, now + read.rule.lease)
                read.conclude(outcomes.LEASED, None)
                return
            flight = Flight(self.shared, read)
            self.launch(subject, flight)
        flight.join(read)

    def shield(self, rule: Rule) -> Shield:
        return self.shields.get(rule, NO_SHIELD)

    def launch(self, subject: Subject, flight: Flight) -> None:
        self.flights[subject] = flight
        self.shared.coherence.enter(subject[1].profile)
        spawn(self._fly(subject, flight))

    def withdraw_lease(self, subject: Subject, holder: Recipient) -> None:
        """Its holder got no nil after all."""
        lease = self._leases.live(subject, monotonic())
        if lease is not None and lease.holder is holder:
            self._leases.end(subject)
            flight = self.flights.get(subject)
            if flight is not None:
                flight.notice_change()

    async def _fly(self, subject: Subject, flight: Flight) -> None:
        try:
            await flight.run()
        finally:
            del self.flights[subject]
            self.shared.coherence.leave(subject[1])

    def writing(self, key: bytes, view: View, client: Recipient) -> None:
        """The client is sending a write of the key."""
        flight = self.flights.get((key, view)) if self.flights else None
        if flight is not None:
            for read in flight.undecided_reads(client):
                self._answer_before_write(read, monotonic())

    def _answer_before_write(self, read: Miss, now: float) -> bool:
        """A read that was due a nil gets it now, and not the value that its client sets next."""
        lease = self._leases.live((read.key, read.view), now)
        if lease is None:
            read.conclude(outcomes.LEASED, None)
        elif lease.grants_recheck(read.recipient):
            read.conclude(outcomes.RECHECKED, None)
        return read.is_decided

    def written(self, key: bytes, view: View) -> None:
        """A write through this sidecar is done, and with it the lease in Redis."""
        subject = (key, view)
        self._leases.end(subject)
        if self._restraint.unset_keys:
            self._restraint.unset_keys.pop(key, None)
        copied = self._copied.get(subject)
        if copied is not None:
            copied.is_outdated = True
        flight = self.flights.get(subject)
        if flight is not None:
            flight.notice_write()

    def is_unprotected(self, key: bytes, now: float) -> bool:
        return self._restraint.unset_keys.get(key, 0.0) > now

    def is_leased_here(self, key: bytes, view: View, now: float) -> bool:
        return self._leases.live((key, view), now) is not None

    def client_left(self, client: Recipient) -> None:
        for flight in self.flights.values():
            if flight.lease is not None and flight.lease.holder is client:
                flight.notice_change()

    def found(self, key: bytes, rule: Rule, view: View, hot: bool, is_restless: bool) -> None:
        """A key that has been read before came back from upstream with a value."""
        self._restraint.unset_keys.pop(key, None)
        if hot and rule.loads:
            self.shield(rule).turned_hot(key, view)
        if hot and rule.grace > 0 and self._is_copy_due((key, view), is_restless):
            self.protect(key, rule, view)

    def _is_copy_due(self, subject: Subject, is_restless: bool) -> bool:
        copied = self._copied.get(subject)
        if copied is None:
            return True
        age = monotonic() - copied.made_at
        is_in_doubt = is_restless or copied.is_outdated
        return age >= self.shared.coherence.max_age or (is_in_doubt and age >= _RECOPY_SECONDS)

    def protect(self, key: bytes, rule: Rule, view: View) -> None:
        """Gives a hot key a grace copy."""
        subject = (key, view)
        self._copied[subject] = _Copy(rule, monotonic())
        self._copied.move_to_end(subject)
        if len(self._copied) > _MAX_COPIES_REMEMBERED:
            self._copied.popitem(last=False)
        self._copy(key, rule, view)

    def _announced(self, key: bytes, view: View) -> None:
        """The write may have bypassed Forebay, and left the copy behind."""
        if self._restraint.unset_keys:
            self._restraint.unset_keys.pop(key, None)
        copied = self._copied.pop((key, view), None) if self._copied else None
        if copied is not None:
            self._copy(key, copied.rule, view)

    def _copy(self, key: bytes, rule: Rule, view: View) -> None:
        coherence = self.shared.coherence
        lane = Lane(coherence.topology, view.upkeep_profile, NOBODY)
        self.shared.companions.copy(lane, key, coherence.topology.slot_of(key), rule, None)

    def tick(self, now: float) -> None:
        self._leases.sweep(now)
