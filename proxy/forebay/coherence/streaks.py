"""Answers a key that is SET again and again from the last value that this sidecar wrote.

A fill of such a key would be void before it arrived. But the value of an acknowledged SET was in
Redis at some time after it was sent, so under a rule it is good for `max_staleness` from then,
with no tracking. It must also be the newest acknowledged here. That is certain if every other write
of the key that was answered in the meantime went on the same link, and so ran before it.
"""

from time import monotonic
from typing import Final

from forebay.cache.store import WRITTEN_HERE, Entry, Streak
from forebay.coherence.coherence import Coherence
from forebay.upstream.request import Request

MAX_SECONDS: Final = 1.0  # between two SETs of a streak, and for the life of such a copy
_SETS_TO_BEGIN: Final = 3


def is_on_streak(entry: Entry | None, now: float) -> bool:
    streak = None if entry is None else entry.streak
    return streak is not None and streak.length >= _SETS_TO_BEGIN and now < streak.ends_at


def take_set(
    coherence: Coherence, entry: Entry, write: Request, value: bytes | None, ttl: float
) -> None:
    """In place of `write_answered`, once the SET has succeeded. `value` is the reply to keep."""
    streak, hits, now = entry.streak, entry.hits, monotonic()
    coherence.write_answered(entry.key, entry.rule)
    if streak is None or streak.link != write.sent_on or now >= streak.ends_at:
        streak = Streak(write.sent_on, now)
    span = min(entry.rule.max_staleness, MAX_SECONDS)
    streak.length += 1
    streak.ends_at = now + span
    entry.streak = streak
    if value is None or not is_on_streak(entry, now) or write.sent_at <= streak.began_at:
        return
    # A user may be allowed to write what it may not read, and any script may have changed that.
    if entry.read_at <= coherence.blind_write_at or len(value) > coherence.store.max_entry_bytes:
        return
    entry.deadline = min(write.sent_at + min(span, ttl - 0.001), entry.read_at + coherence.max_age)
    entry.source, entry.era, entry.fenced_at = WRITTEN_HERE, WRITTEN_HERE.era, write.sent_at
    entry.absent = False
    coherence.store.put(entry, value)
    entry.hits = hits
