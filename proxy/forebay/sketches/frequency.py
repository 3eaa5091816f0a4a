"""Estimates how often each key was read lately, in 512 KiB.

A count-min sketch with conservative update. An estimate is never too low; a key never seen is
taken for one seen once at most about 3% of the time. All counts halve every `WINDOW` updates, as
in TinyLFU (Einziger, Friedman and Manes, 2017).
"""

from typing import Final, final

from bitarray import bitarray
from mmh3 import hash as murmur
from mypy_extensions import i64

WINDOW: Final = 1 << 15
MAX_COUNT: Final = 0xFFFF
# A key's four 16-bit counters share one 64-byte block, so an update costs one cache miss.
_BLOCKS: Final = 1 << 13


@final
class FrequencySketch:
    def __init__(self) -> None:
        self._counters = bytearray(_BLOCKS * 64)
        self._updates: i64 = 0
        self.halvings: i64 = 0

    def add(self, key: bytes, reads: i64) -> i64:
        """Returns the new estimate."""
        hashed: i64 = murmur(key)
        count = min(self._least(hashed) + reads, MAX_COUNT)
        for row in range(i64(4)):
            place = _place(hashed, row)
            if self._read(place) < count:
                self._counters[place] = count & 0xFF
                self._counters[place + 1] = count >> 8
        self._updates += 1
        if self._updates >= WINDOW:
            self.halve()
        return count

    def estimate(self, key: bytes) -> i64:
        return self._least(murmur(key))

    def halve(self) -> None:
        bits = bitarray(buffer=self._counters, endian="little")
        bits <<= 1
        bits[15::16] = 0
        self._updates = 0
        self.halvings += 1

    def _least(self, hashed: i64) -> i64:
        least: i64 = MAX_COUNT
        for row in range(i64(4)):
            least = min(least, self._read(_place(hashed, row)))
        return least

    def _read(self, place: i64) -> i64:
        return i64(self._counters[place]) | i64(self._counters[place + 1]) << 8


def _place(hashed: i64, row: i64) -> i64:
    return (hashed >> 12 & (_BLOCKS - 1)) * 64 + row * 16 + (hashed >> row * 3 & 7) * 2
