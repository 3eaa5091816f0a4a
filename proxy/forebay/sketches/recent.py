"""Notices a key that is asked for twice in a short time, in fixed memory.

Unlike the frequency sketch it does not fill up: a flood of distinct keys can make it forget a
key, but only a 32-bit collision can make it invent a repeat.
"""

from typing import Final, final

from mmh3 import hash as murmur

_SLOTS: Final = 1 << 12


@final
class RecentKeys:
    def __init__(self) -> None:
        self._hashes = [0] * _SLOTS
        self._times = [float("-inf")] * _SLOTS

    def repeats(self, key: bytes, now: float, within: float) -> bool:
        hashed = murmur(key)
        slot = hashed & (_SLOTS - 1)
        repeated = self._hashes[slot] == hashed and now - self._times[slot] < within
        self._hashes[slot] = hashed
        self._times[slot] = now
        return repeated
