"""The local cache: replies as wire bytes, in an LRU list bounded in real bytes.

An entry outlives its reply. What is left remembers whether the last copy paid for its fill, which
is how keys that are written too often, by anyone, stay out of the cache.
"""

from math import inf
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from forebay.cache.rules import Rule, Rules

# The entry, its dictionary slot, and the headers and padding of two bytes objects.
ENTRY_OVERHEAD: Final = 364
SOON_SECONDS: Final = 60.0  # a key with less to live gets its grace copy without delay
_HASH_READ_OVERHEAD: Final = 330  # the command, and at worst a set of its own in `of_hash`
_STREAK_OVERHEAD: Final = 64
_HITS_THAT_PAY: Final = 3  # a fill costs Redis two commands and an invalidation
_MAX_PENALTY: Final = 1024
_SWEEP_STEP: Final = 1000
_KEEP_EXPIRED_SECONDS: Final = 60.0


class Source:
    """What vouches for entries: a link on which their invalidations arrive."""

    def __init__(self) -> None:
        self.era: i64 = 0  # entries of an earlier era are void
        self.fenced_at = float("-inf")  # when its last answered fence was sent
        self.lost = False

    def proves_absence(self, floor: float) -> bool:
        """Whether it would have heard of a key's creation, as late as `floor`."""
        return True


_NO_SOURCE: Final = Source()
WRITTEN_HERE: Final = Source()  # for a reply that was taken from a SET, which nothing announces


@final
@mypyc_attr(acyclic=True)
class Streak:
    """SETs of one key that were answered in quick succession on one link, and no other write."""

    def __init__(self, link: i64, now: float) -> None:
        self.link = link
        self.began_at = now
        self.ends_at = now  # unless another SET is answered by then
        self.length: i64 = 0


@final
class Shelf:
    """The entries of those who see the same data."""

    def __init__(self) -> None:
        self.strings: dict[bytes, Entry] = {}  # by key
        # By command, for each protocol. So no field is fetched that nobody asked for.
        self.hash_reads: dict[int, dict[bytes, Entry]] = {2: {}, 3: {}}
        self.of_hash: dict[bytes, set[Entry]] = {}  # those that a write of the key must void

    def is_empty(self) -> bool:
        return not self.strings and not any(self.hash_reads.values())

    def enlist(self, entry: "Entry") -> None:
        self.of_hash.setdefault(entry.key, set()).add(entry)

    def remove(self, entry: "Entry") -> None:
        if not entry.command:
            del self.strings[entry.key]
            return
        del self.hash_reads[entry.protocol][entry.command]
        siblings = self.of_hash.get(entry.key)
        if siblings is not None:
            siblings.discard(entry)
            if not siblings:
                del self.of_hash[entry.key]


@final
@mypyc_attr(acyclic=True)  # always unlinked by hand, so the collector need not walk a full cache
class Entry:
    def __init__(self, key: bytes, rule: Rule, shelf: Shelf) -> None:
        self.key = key
        self.rule = rule
        self.shelf = shelf
        self.command = b""  # the read of a hash that it answers; empty for a string
        self.protocol: i64 = 3
        self.reply: bytes | None = None
        self.absent = False
        self.expires = False
        self.expires_soon = False
        self.source = _NO_SOURCE
        self.era: i64 = 0
        self.deadline = 0.0
        self.fenced_at = -inf  # for a fence that proved this key alone
        self.refuted_at = inf  # when a sampled read got another reply from Redis
        self.read_at = -inf  # when upstream last let this user read the key
        self.streak: Streak | None = None
        self.hits: i64 = 0
        self.filler: Source | None = None  # set while a fill is on its way
        self.version: i64 = 0  # a fill that began under another version is dropped
        self.penalty: i64 = 0
        self.reads_to_skip: i64 = 0
        self.size: i64 = 0
        self.linked_at: i64 = 0
        self.newer: Entry | None = None
        self.older: Entry | None = None

    def current(self, now: float) -> bytes | None:
        """The reply, if nothing known so far speaks against it."""
        source = self.source
        if now < self.deadline and self.era == source.era and not source.lost:
            return self.reply
        return None

    def is_from_set(self) -> bool:
        return self.source is WRITTEN_HERE and self.filler is None

    def proved_at(self) -> float:
        return max(self.source.fenced_at, self.fenced_at)

    def penalize(self) -> None:
        self.penalty = min(self.penalty * 2 + 1, _MAX_PENALTY)
        self.reads_to_skip = self.penalty - 1

    def give_up(self) -> None:
        self.penalty = self.reads_to_skip = _MAX_PENALTY


@final
class Store:
    def __init__(self, max_bytes: i64) -> None:
        self.max_bytes = max_bytes
        self.max_entry_bytes = max_bytes // 8
        self.used: i64 = 0
        self.count: i64 = 0
        self.evictions: i64 = 0
        self._linked: i64 = 0  # bytes that have gone to the head of the list so far
        self._newest: Entry | None = None
        self.oldest: Entry | None = None

    def resize(self, max_bytes: i64, rules: Rules) -> None:
        """Also drops the entries whose rule is gone. One that was only edited keeps them."""
        self.max_bytes = max_bytes
        self.max_entry_bytes = max_bytes // 8
        entry = self.oldest
        while entry is not None:
            newer = entry.newer
            rule = rules.match(entry.key)
            if rule.active and entry.rule.active and rule.prefix == entry.rule.prefix:
                entry.rule = rule
            if self.used > max_bytes or rule is not entry.rule:
                self.remove(entry)
            entry = newer

    def is_full(self) -> bool:
        oldest = self.oldest
        return oldest is not None and self.used + 2 * oldest.size > self.max_bytes

    def add(self, entry: Entry, now: float) -> None:
        entry.deadline = now
        if entry.command:
            entry.shelf.hash_reads[entry.protocol][entry.command] = entry
        else:
            entry.shelf.strings[entry.key] = entry
        self.count += 1
        self._link(entry)
        self.put(entry, None)

    def put(self, entry: Entry, reply: bytes | None) -> None:
        entry.reply = reply
        entry.hits = 0
        entry.refuted_at = inf
        size: i64 = ENTRY_OVERHEAD + len(entry.key) + (0 if reply is None else len(reply))
        if entry.command:
            size += _HASH_READ_OVERHEAD + len(entry.command)
        if entry.streak is not None:
            size += _STREAK_OVERHEAD
        self._linked += max(size - entry.size, 0)
        self.used += size - entry.size
        entry.size = size
        while self.used > self.max_bytes and self.oldest is not None:
            self.evictions += 1
            self.remove(self.oldest)

    def touch(self, entry: Entry) -> None:
        if entry is not self._newest:
            self._unlink(entry)
            self._link(entry)

    def touch_if_aging(self, entry: Entry) -> None:
        """A move costs three cache misses, and changes little in the newest eighth."""
        if self._linked - entry.linked_at > self.max_bytes >> 3:
            self.touch(entry)

    def void_key(self, shelf: Shelf, key: bytes, announced: bool) -> None:
        entry = shelf.strings.get(key)
        if entry is not None and not announced:
            entry.streak = None
            self.void(entry)
        elif entry is not None and not entry.is_from_set():
            self.void(entry)  # the announcement of a SET must not undo the copy taken from it
        if shelf.of_hash and key in shelf.of_hash:
            for hash_read in shelf.of_hash.pop(key):
                self.void(hash_read)

    def void(self, entry: Entry) -> None:
        """The key was written: drops the reply, and any fill on its way."""
        if entry.reply is None and entry.filler is None:
            return
        if entry.hits < _HITS_THAT_PAY and not entry.is_from_set():
            entry.penalize()
        else:
            entry.penalty = entry.reads_to_skip = 0
        entry.version += 1
        entry.filler = None
        self.put(entry, None)

    def remove(self, entry: Entry) -> None:
        self._unlink(entry)
        entry.shelf.remove(entry)
        self.used -= entry.size
        self.count -= 1
        entry.version += 1
        entry.reply = entry.filler = entry.newer = entry.older = None

    def sweep(self, now: float) -> None:
        """Gives back, a little at a time, the memory of entries that nobody reads any more."""
        for _ in range(_SWEEP_STEP):
            oldest = self.oldest
            if oldest is None or oldest.filler:
                return
            if now < oldest.deadline + max(_KEEP_EXPIRED_SECONDS, oldest.rule.stale_if_error):
                return
            self.remove(oldest)

    def _link(self, entry: Entry) -> None:
        newest = self._newest
        self._linked += entry.size
        entry.linked_at = self._linked
        entry.newer = None
        entry.older = newest
        if newest is None:
            self.oldest = entry
        else:
            newest.newer = entry
        self._newest = entry

    def _unlink(self, entry: Entry) -> None:
        newer, older = entry.newer, entry.older
        if newer is None:
            self._newest = older
        else:
            newer.older = older
        if older is None:
            self.oldest = newer
        else:
            older.newer = newer
