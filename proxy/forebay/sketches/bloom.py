"""A Bloom filter: never "absent" for a key that was added.

Up to `capacity` keys, other keys pass with probability `error_rate` at most. The probes come
from two hashes (Kirsch and Mitzenmacher, "Less hashing, same performance", 2006).
"""

from math import ceil, log
from mmap import MAP_PRIVATE, mmap
from typing import Final, final

from bitarray import bitarray
from mmh3 import mmh3_x64_128_digest
from mypy_extensions import i64

ADDS_PER_TURN: Final = 250  # of the event loop; each may be the first to touch seven pages
_HASH_BYTES: Final = 6


def bits_needed(capacity: int, error_rate: float) -> int:
    return ceil(-capacity * log(error_rate) / log(2) ** 2)


def digest_of(key: bytes) -> bytes:
    return mmh3_x64_128_digest(key)


@final
class BloomFilter:
    def __init__(self, capacity: int, error_rate: float) -> None:
        self.capacity = capacity
        self.count = 0  # distinct keys added, less the few that looked present already
        self._size: i64 = bits_needed(capacity, error_rate)
        self._probes: i64 = max(1, round(-log(error_rate) / log(2)))
        # Mapped, so that its pages are cleared as they are touched, and not all in one pause.
        self.bitmap = mmap(-1, (self._size + 7) // 8, MAP_PRIVATE)
        self._bits = bitarray(buffer=self.bitmap)

    def add(self, key: bytes) -> None:
        if not self._probe(digest_of(key), True):
            self.count += 1

    def may_hold(self, key: bytes) -> bool:
        return self._probe(digest_of(key), False)

    def add_digests(self, digests: bytes) -> None:
        for start in range(0, len(digests) - 15, 16):
            self._probe(digests[start : start + 16], True)

    def holds_digest(self, digest: bytes) -> bool:
        return self._probe(digest, False)

    def _probe(self, digest: bytes, adding: bool) -> bool:
        place = _number(digest, 0) % self._size
        stride = _number(digest, 8) % (self._size - 1) + 1
        present = True
        for _ in range(self._probes):
            if not self._bits[place]:
                if not adding:
                    return False
                present = False
                self._bits[place] = 1
            place += stride
            if place >= self._size:
                place -= self._size
        return present


def _number(digest: bytes, start: i64) -> i64:
    value: i64 = 0
    for place in range(start, start + _HASH_BYTES):
        value = value << 8 | i64(digest[place])
    return value
