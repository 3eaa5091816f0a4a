"""Decides which keys are worth a fill: those that will be read again before they are written.

Each rule keeps a score of how often that happens: every miss takes one off, and a key that comes
back adds five. While the score is positive, the cache is a plain LRU. In a scan it turns negative
within a few reads. Then a key must have been read before, and more often than the one that it
would push out, as in TinyLFU. So it is with a bound of zero, where a hit saves less.
"""

from typing import Final

from mypy_extensions import i64

from forebay.cache.rules import Rule
from forebay.cache.store import ENTRY_OVERHEAD, Entry, Store
from forebay.sketches.frequency import FrequencySketch
from forebay.sketches.hotkeys import HOT_READS

_READS_UNDER_RULE: Final = 2
_READS_TO_EVICT: Final = 3  # the sketch takes some keys of a scan for seen once, but hardly twice
_REUSE: Final = 5
_MAX_SCORE: Final = 1024


def reads_to_admit(max_staleness: float) -> i64:
    return _READS_UNDER_RULE if max_staleness > 0 else HOT_READS


def note_first_hit(entry: Entry) -> None:
    if entry.version == 0:  # a refill says nothing about new keys
        entry.rule.reuse = min(entry.rule.reuse + _REUSE, i64(_MAX_SCORE))


def note_waste(rule: Rule) -> None:
    """A fill did not replace its read after all, or a SET is about to void it."""
    rule.reuse -= _REUSE


def admits_new(
    store: Store,
    sketch: FrequencySketch,
    name: bytes,
    rule: Rule,
    reads: i64,
    replaces_read: bool,
    now: float,
) -> bool:
    """`name` is a string's key, or the whole command that reads a hash."""
    is_lru = rule.max_staleness > 0 and _score_miss(store, rule, reads)
    if reads < (1 if is_lru and replaces_read else reads_to_admit(rule.max_staleness)):
        return False
    if rule.observed or 2 * (ENTRY_OVERHEAD + len(name)) > store.max_entry_bytes:
        return False
    victim = store.oldest
    if victim is None or not store.is_full() or victim.current(now) is None:
        return True
    if is_lru:
        wins = reads > 1 or victim.hits < HOT_READS
    else:
        wins = reads >= _READS_TO_EVICT and reads > sketch.estimate(victim.key)
    if not wins:
        store.touch(victim)  # or one such key would bar the way for good
    return wins


def _score_miss(store: Store, rule: Rule, reads: i64) -> bool:
    # The limit is how many keys of a scan get in, so it is lower where they would evict others.
    limit: i64 = _MAX_SCORE
    if store.is_full():
        limit = min(store.count // 8 + 8, limit)
    if reads == _READS_UNDER_RULE and rule.reuse < limit // 2:
        rule.reuse += _REUSE - 1  # it might have been a hit
    rule.reuse = max(-limit, min(rule.reuse - 1, limit))
    return rule.reuse > 0


def admits_again(entry: Entry) -> bool:
    if entry.reads_to_skip > 0:
        entry.reads_to_skip -= 1
        return False
    return True
