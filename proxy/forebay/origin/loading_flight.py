"""A missing key under a rule with a loader: the lease goes to Forebay, and not to a reader."""

import asyncio
from collections.abc import Callable
from time import monotonic

from forebay.origin.loader import ABSENT, FAILED, Loader
from forebay.origin.sources import OriginError
from forebay.rebuild import miss as outcomes
from forebay.rebuild.flight import Flight, Shared
from forebay.rebuild.miss import Miss
from forebay.resp.encoding import bulk, own_error
from forebay.upstream.request import Recipient
from forebay.upstream.waiting import spawn, wait_for_event


def refusal(read: Miss, cause: str) -> bytes:
    """What a reader gets in place of a trip to the origin."""
    if read.copy is not None:
        return read.copy
    if read.rule.fallback_value is not None:
        return bulk(read.rule.fallback_value)
    return own_error(f"the origin of {read.rule.label!r} is not available: {cause}")


def hand_over(read: Miss, result: bytes | OriginError | None) -> None:
    if isinstance(result, OriginError):
        read.conclude(outcomes.REFUSED, refusal(read, str(result)))
    elif result is None:
        read.conclude(outcomes.NOT_IN_ORIGIN, read.nil)
    else:
        read.conclude(outcomes.VALUE, bulk(result))


class LoadingFlight(Flight):
    def __init__(
        self, shared: Shared, first: Miss, loader: Loader, on_absent: Callable[[float], None]
    ) -> None:
        super().__init__(shared, first)
        self.loader = loader
        self._on_absent = on_absent  # called with the time as of which the origin has none
        self._lease_seconds = loader.lease_seconds
        self._patience = loader.patience
        self._loading: asyncio.Task[None] | None = None

    def undecided_reads(self, client: Recipient) -> list[Miss]:
        return []

    def _is_busy(self) -> bool:
        return self._loading is not None

    def _tries_again(self, readers: list[Miss]) -> bool:
        """A failure counts for those who waited for that load, and not for newcomers."""
        return not all(reader.waiting for reader in readers)

    def _serve(
        self, readers: list[Miss], token: bytes, copy: bytes | None, asked_at: float
    ) -> None:
        for reader in readers:
            if copy is not None:
                reader.conclude(outcomes.GRACE_COPY, bulk(copy))
            elif self._holder == ABSENT:
                reader.conclude(outcomes.NOT_IN_ORIGIN, reader.nil)
            elif self._holder == FAILED:
                reader.conclude(outcomes.REFUSED, refusal(reader, "the last load failed"))
            elif not reader.waiting:
                reader.waiting = True
                self._rule.counters.count_rebuild(outcomes.WAITED)
        if self._holder == ABSENT and not any(reader.rebuilt for reader in readers):
            self._on_absent(asked_at)
        if self._holder == token or (not self._holder and self._loading is None):
            self._loading = spawn(self._load(readers, self._holder))
        if not self._holder:
            self._lease_ends = monotonic() + self._lease_seconds

    async def _load(self, early_readers: list[Miss], token: bytes) -> None:
        """Those who came later are served by the next claim, as a write may have come between."""
        try:
            result = await self.loader.load(self._key, self._view, token)
            waiting = [reader for reader in self._readers if reader.waiting]  # they have no copy
            for reader in waiting if isinstance(result, OriginError) else early_readers:
                if not reader.is_decided:
                    hand_over(reader, result)
            self._readers = [reader for reader in self._readers if not reader.is_decided]
        finally:
            if self._loading is asyncio.current_task():
                self._loading = None
            self.notice_change()

    async def _await_change(self) -> None:
        if self._readers:
            await super()._await_change()
        else:  # only its own load is left to wait for
            await wait_for_event(self._stirred, self._lease_seconds)

    def _give_up(self, reader: Miss, outcome: str) -> None:
        reader.conclude(outcomes.REFUSED, refusal(reader, "no load ended in time"))
