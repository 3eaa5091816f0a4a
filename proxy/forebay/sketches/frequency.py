"""Estimates how often each key was read lately, in 512 KiB.

A count-min sketch with conservative update. An estimate is never too low; a key never seen is
taken for one seen once at most about 3% of the time. All counts halve every `WINDOW` updates, as
in TinyLFU (Einziger, Friedman and Manes, 2017).
"""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u16

WINDOW: Final = 1 << 15
MAX_COUNT: Final = 0xFFFF
# A key's four counters share a block of 32, so an update costs about one cache miss.
_BLOCKS: Final = 1 << 13


@final
class FrequencySketch:
    def __init__(self) -> None:
        self._counters = vec[u16]([0] * (_BLOCKS * 32))
        self._updates: i64 = 0
        self.halvings: i64 = 0

    def add(self, key: bytes, reads: i64) -> i64:
        """Returns the new estimate."""
        hashed: i64 = hash(key)  # the key has it already, from its look-up in the cache
        counters = self._counters
        count = min(self._least(hashed) + reads, MAX_COUNT)
        for row in range(i64(4)):
            place = _place(hashed, row)
            counters[place] = max(counters[place], u16(count))
        self._updates += 1
        if self._updates >= WINDOW:
            self.halve()
        return count

    def estimate(self, key: bytes) -> i64:
        return self._least(hash(key))

    def halve(self) -> None:
        counters = self._counters
        for place in range(len(counters)):
            counters[place] >>= 1
        self._updates = 0
        self.halvings += 1

    def _least(self, hashed: i64) -> i64:
        least: i64 = MAX_COUNT
        for row in range(i64(4)):
            least = min(least, i64(self._counters[_place(hashed, row)]))
        return least


def _place(hashed: i64, row: i64) -> i64:
    return (hashed >> 12 & (_BLOCKS - 1)) * 32 + row * 8 + (hashed >> row * 3 & 7)
