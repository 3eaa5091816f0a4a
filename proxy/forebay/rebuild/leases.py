"""The leases that this sidecar's clients hold."""

from collections import OrderedDict
from dataclasses import dataclass

from forebay.coherence.view import View
from forebay.upstream.request import Recipient

MAX_LOCAL_LEASES = 8192

Subject = tuple[bytes, View]


@dataclass(slots=True)
class Lease:
    holder: Recipient
    ends: float
    token: bytes = b""  # empty while the lease is known only here, and not to the fleet
    owes_nil: bool = True  # to the holder's second look, as in double-checked locking

    def grants_recheck(self, client: Recipient) -> bool:
        granted = self.owes_nil and client is self.holder
        self.owes_nil = self.owes_nil and not granted
        return granted


class Leases:
    def __init__(self) -> None:
        self._leases: OrderedDict[Subject, Lease] = OrderedDict()

    def grant(self, subject: Subject, holder: Recipient, ends: float) -> Lease:
        self._leases.pop(subject, None)
        lease = self._leases[subject] = Lease(holder, ends)
        if len(self._leases) > MAX_LOCAL_LEASES:
            self._leases.popitem(last=False)
        return lease

    def live(self, subject: Subject, now: float) -> Lease | None:
        lease = self._leases.get(subject)
        return lease if lease and now < lease.ends and not lease.holder.left else None

    def end(self, subject: Subject) -> None:
        if subject in self._leases:
            del self._leases[subject]

    def sweep(self, now: float) -> None:
        while self._leases and next(iter(self._leases.values())).ends <= now:
            self._leases.popitem(last=False)
