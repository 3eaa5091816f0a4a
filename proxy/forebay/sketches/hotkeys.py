"""The hot-key detector: the frequency sketch, and a list of the hottest keys with their rates."""

from math import exp
from typing import Final, final

from mypy_extensions import i64

from forebay.sketches.frequency import FrequencySketch

HOT_READS: Final = 8  # a key is hot from this estimate on
LIST_SIZE: Final = 32
MAX_LISTED_KEY_BYTES: Final = 1024
_HALF_LIFE: Final = 10.0  # seconds, where traffic is too thin to age the sketch by itself
_RATE_SMOOTHING: Final = 2.0  # seconds


@final
class HotKey:
    def __init__(self, key: bytes, since: float) -> None:
        self.key = key
        self.rate = -1.0  # reads per second; negative until first measured
        self.reads: i64 = 0
        self.since = since


@final
class HotKeyDetector:
    def __init__(self, now: float) -> None:
        self.sketch = FrequencySketch()
        self._listed: dict[bytes, HotKey] = {}
        self._entry_bar: i64 = HOT_READS
        self._halvings: i64 = 0
        self._halved_at = now

    def record(self, key: bytes, reads: i64, now: float) -> i64:
        """Counts reads of the key, and returns its estimate."""
        estimate = self.sketch.add(key, reads)
        if estimate >= HOT_READS:
            listed = self._listed.get(key)
            if listed is not None:
                listed.reads += reads
            elif estimate >= self._entry_bar and len(key) <= MAX_LISTED_KEY_BYTES:
                self._consider(key, estimate, now)
        return estimate

    def is_hot(self, key: bytes) -> bool:
        return self.sketch.estimate(key) >= HOT_READS

    def hottest(self) -> list[HotKey]:
        measured = [listed for listed in self._listed.values() if listed.rate > 0]
        return sorted(measured, key=lambda listed: -listed.rate)

    def tick(self, now: float) -> None:
        """Call about once a second."""
        if self.sketch.halvings == self._halvings and now - self._halved_at >= _HALF_LIFE:
            self.sketch.halve()
        if self.sketch.halvings != self._halvings:
            self._halvings = self.sketch.halvings
            self._halved_at = now
        self._entry_bar = HOT_READS
        for listed in list(self._listed.values()):
            elapsed = now - listed.since
            if not self.is_hot(listed.key):
                del self._listed[listed.key]
            elif elapsed > 0.1:
                kept = exp(-elapsed / _RATE_SMOOTHING) if listed.rate >= 0 else 0.0
                listed.rate = kept * listed.rate + (1 - kept) * float(listed.reads) / elapsed
                listed.reads = 0
                listed.since = now

    def _consider(self, key: bytes, estimate: i64, now: float) -> None:
        if len(self._listed) >= LIST_SIZE:
            coldest = min(self._listed, key=self.sketch.estimate)
            # The margin keeps equally hot keys from taking turns in the list.
            self._entry_bar = self.sketch.estimate(coldest) * 3 // 2 + 1
            if estimate < self._entry_bar:
                return
            del self._listed[coldest]
        self._listed[key] = HotKey(key, now)
