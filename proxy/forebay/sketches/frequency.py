"""Estimates how often each key was read lately, in 320 KiB.

A count-min sketch with conservative update, whose counts halve every `WINDOW` updates. A key's
first read in a window only marks it in a small Bloom filter, and is reported as its first ever. So
a flood of cold keys stays within the processor's cache; about 1% of them pass for seen before.
This is TinyLFU with its doorkeeper (Einziger, Friedman and Manes, 2017).
"""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u16, u64

WINDOW: Final = 1 << 15
MAX_COUNT: Final = 0xFFFF
# A key's four counters share a block of 32, so an update costs about one cache miss.
_BLOCKS: Final = 1 << 12
_DOOR_WORDS: Final = 1 << 13


@final
class FrequencySketch:
    def __init__(self) -> None:
        self._counters = vec[u16]([0] * (_BLOCKS * 32))
        self._door = vec[u64]([0] * _DOOR_WORDS)
        self._updates: i64 = 0
        self.halvings: i64 = 0

    def add(self, key: bytes, reads: i64) -> i64:
        """Returns the new estimate."""
        hashed: i64 = hash(key)  # the key has it already, from its look-up in the cache
        count = reads
        if self._was_seen(hashed) or reads > 1:
            count = min(self._estimate(hashed) + reads, i64(MAX_COUNT))
            for row in range(i64(4)):
                place = _place(hashed, row)
                self._counters[place] = max(self._counters[place], u16(count))
        self._door[_word(hashed)] |= _marks(hashed)
        self._updates += 1
        if self._updates >= WINDOW:
            self.halve()
        return count

    def estimate(self, key: bytes) -> i64:
        return self._estimate(hash(key))

    def halve(self) -> None:
        counters, door = self._counters, self._door
        for place in range(len(counters)):
            counters[place] >>= 1
        for place in range(len(door)):
            door[place] = 0
        self._updates = 0
        self.halvings += 1

    def _was_seen(self, hashed: i64) -> bool:
        marks = _marks(hashed)
        return self._door[_word(hashed)] & marks == marks

    def _estimate(self, hashed: i64) -> i64:
        least: i64 = MAX_COUNT
        for row in range(i64(4)):
            least = min(least, i64(self._counters[_place(hashed, row)]))
        return 1 if least == 0 and self._was_seen(hashed) else least


def _word(hashed: i64) -> i64:
    return hashed >> 24 & (_DOOR_WORDS - 1)


def _marks(hashed: i64) -> u64:
    marks: u64 = 0
    for shift in range(i64(38), 62, 6):
        marks |= u64(1) << u64(hashed >> shift & 63)
    return marks


def _place(hashed: i64, row: i64) -> i64:
    return (hashed >> 12 & (_BLOCKS - 1)) * 32 + row * 8 + (hashed >> row * 3 & 7)
