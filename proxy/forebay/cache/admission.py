"""Decides which keys are worth a fill: those read often, and written seldom."""

from typing import Final

from mypy_extensions import i64

from forebay.cache.rules import Rule
from forebay.cache.store import ENTRY_OVERHEAD, Entry, Store
from forebay.sketches.frequency import FrequencySketch
from forebay.sketches.hotkeys import HOT_READS

# An unfenced hit saves a whole round trip. A fenced one saves only when the fence is shared.
_READS_UNDER_RULE: Final = 2


def reads_to_admit(max_staleness: float) -> i64:
    return _READS_UNDER_RULE if max_staleness > 0 else HOT_READS


def admits_new(
    store: Store, sketch: FrequencySketch, name: bytes, rule: Rule, reads: i64, now: float
) -> bool:
    """`name` is a string's key, or the whole command that reads a hash."""
    if reads < reads_to_admit(rule.max_staleness) or rule.observed:
        return False
    if 2 * (ENTRY_OVERHEAD + len(name)) > store.max_entry_bytes:
        return False
    victim = store.oldest
    if victim is None or not store.is_full() or victim.current(now) is None:
        return True
    # A scan of cold keys must not push out the keys that are in use.
    return reads >= sketch.estimate(victim.key)


def admits_again(entry: Entry) -> bool:
    if entry.reads_to_skip > 0:
        entry.reads_to_skip -= 1
        return False
    return True
