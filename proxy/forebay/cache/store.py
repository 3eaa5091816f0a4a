"""The local cache: replies as wire bytes, in an LRU list bounded in real bytes.

An entry outlives its reply. What is left remembers whether the last copy paid for its fill, which
is how keys that are written too often, by anyone, stay out of the cache.
"""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from forebay.cache.rules import Rule

# The entry, its dictionary slot, and the headers and padding of two bytes objects.
ENTRY_OVERHEAD: Final = 310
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


_NO_SOURCE: Final = Source()


@final
@mypyc_attr(acyclic=True)  # always unlinked by hand, so the collector need not walk a full cache
class Entry:
    def __init__(self, key: bytes, rule: Rule, index: "dict[bytes, Entry]") -> None:
        self.key = key
        self.rule = rule
        self.index = index
        self.reply: bytes | None = None
        self.absent = False
        self.expires_soon = False
        self.source = _NO_SOURCE
        self.era: i64 = 0
        self.deadline = 0.0
        self.hits: i64 = 0
        self.filler: Source | None = None  # set while a fill is on its way
        self.version: i64 = 0  # a fill that began under another version is dropped
        self.penalty: i64 = 0
        self.reads_to_skip: i64 = 0
        self.size: i64 = 0
        self.newer: Entry | None = None
        self.older: Entry | None = None

    def current(self, now: float) -> bytes | None:
        """The reply, if nothing known so far speaks against it."""
        source = self.source
        if now < self.deadline and self.era == source.era and not source.lost:
            return self.reply
        return None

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
        self._newest: Entry | None = None
        self.oldest: Entry | None = None

    def is_full(self) -> bool:
        oldest = self.oldest
        return oldest is not None and self.used + 2 * oldest.size > self.max_bytes

    def add(self, key: bytes, rule: Rule, index: dict[bytes, Entry], now: float) -> Entry:
        entry = Entry(key, rule, index)
        entry.deadline = now
        index[key] = entry
        self.count += 1
        self._link(entry)
        self.put(entry, None)
        return entry

    def put(self, entry: Entry, reply: bytes | None) -> None:
        entry.reply = reply
        entry.hits = 0
        size: i64 = ENTRY_OVERHEAD + len(entry.key) + (0 if reply is None else len(reply))
        self.used += size - entry.size
        entry.size = size
        while self.used > self.max_bytes and self.oldest is not None:
            self.evictions += 1
            self.remove(self.oldest)

    def touch(self, entry: Entry) -> None:
        if entry is not self._newest:
            self._unlink(entry)
            self._link(entry)

    def void(self, entry: Entry) -> None:
        """The key was written: drops the reply, and any fill on its way."""
        if entry.reply is None and entry.filler is None:
            return
        if entry.hits < _HITS_THAT_PAY:
            entry.penalize()
        else:
            entry.penalty = 0
        entry.version += 1
        entry.filler = None
        self.put(entry, None)

    def remove(self, entry: Entry) -> None:
        self._unlink(entry)
        del entry.index[entry.key]
        self.used -= entry.size
        self.count -= 1
        entry.version += 1
        entry.reply = entry.filler = entry.newer = entry.older = None

    def sweep(self, now: float) -> None:
        """Gives back, a little at a time, the memory of entries that nobody reads any more."""
        for _ in range(_SWEEP_STEP):
            oldest = self.oldest
            if oldest is None or now < oldest.deadline + _KEEP_EXPIRED_SECONDS or oldest.filler:
                return
            self.remove(oldest)

    def _link(self, entry: Entry) -> None:
        newest = self._newest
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
