"""Notices a client that writes too many keys, and a prefix whose reads mostly find nothing."""

from typing import Final, final

from mypy_extensions import i64

from forebay.cache.traffic import FLOOD_SHARE
from forebay.guards.rate import Rate

_SAMPLED_KEYS: Final = 256
MAX_PREFIXES: Final = 1024


@final
class DistinctKeys:
    """Keeps the hashes of one key in `stride`, so it is exact up to a limit of 256, and within
    about 6% above that."""

    def __init__(self, limit: i64, window: float) -> None:
        self.pace = Rate(float(limit) / window, 0.0)
        self._stride: i64 = (limit + _SAMPLED_KEYS - 1) // _SAMPLED_KEYS
        self._most: i64 = limit // self._stride
        self._window = window
        self._hashes: set[int] = set()
        self._window_ends = float("-inf")
        self._flagged_until = float("-inf")

    def add(self, key: bytes, now: float) -> bool:
        """Returns whether the client has passed the limit within the last window."""
        hashed: i64 = hash(key)
        if hashed % self._stride == 0:
            if now >= self._window_ends:
                self._hashes.clear()
                self._window_ends = now + self._window
            if len(self._hashes) <= self._most:
                self._hashes.add(hashed)
            if len(self._hashes) > self._most:
                self._flagged_until = now + self._window
        return now < self._flagged_until


@final
class _Suspect:
    def __init__(self, limit: i64) -> None:
        self.reads: i64 = 0
        self.pace = Rate(float(limit), 0.1)
        self.is_flooded = False


@final
class MissFloods:
    """Only nils are counted by prefix. Its other reads are counted once it has had many."""

    def __init__(self, limit: i64) -> None:
        self.suspects: dict[bytes, _Suspect] = {}
        self._limit = limit
        self._nils: dict[bytes, int] = {}

    def count_read(self, prefix: bytes) -> None:
        suspect = self.suspects.get(prefix)
        if suspect is not None:
            suspect.reads += 1

    def count_nil(self, prefix: bytes) -> Rate | None:
        """Returns the prefix's pace while it is flooded."""
        nils = self._nils.get(prefix, 0)
        if nils or len(self._nils) < MAX_PREFIXES or prefix in self.suspects:
            self._nils[prefix] = nils + 1
        suspect = self.suspects.get(prefix)
        return suspect.pace if suspect is not None and suspect.is_flooded else None

    def tick(self, now: float) -> None:
        """Call once a second."""
        suspects: dict[bytes, _Suspect] = {}
        for prefix, nils in self._nils.items():
            known = self.suspects.get(prefix)
            # Throttling holds a flood at the limit, which must not pass for its end.
            if nils * (2 if known is not None and known.is_flooded else 1) > self._limit:
                suspect = suspects[prefix] = known or _Suspect(self._limit)
                suspect.is_flooded = known is not None and nils > FLOOD_SHARE * int(known.reads)
                suspect.reads = 0
        self.suspects, self._nils = suspects, {}
