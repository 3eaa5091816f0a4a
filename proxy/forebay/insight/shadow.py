"""`mode = "observe"`: works out from upstream's replies what a rule would have saved.

It asks upstream nothing. A read counts as a hit only if its reply is the one that the cache would
have held, which stands in for the invalidations.
"""

from collections import OrderedDict
from typing import Final, final

from mypy_extensions import i64

from forebay.cache.admission import reads_to_admit
from forebay.cache.rules import Rule
from forebay.cache.store import ENTRY_OVERHEAD
from forebay.resp.replies import is_nil

HIT: Final = "hit"  # a read that the local cache would have answered
FILTER: Final = "filter"  # a read that `bloom = true` would have answered
REBUILD: Final = "rebuild"  # a nil that would have been a grace copy or a wait
JITTER: Final = "jitter"
SAVINGS: Final = (HIT, FILTER, REBUILD, JITTER)


@final
class _Ghost:
    def __init__(self, reply_hash: int, size: i64, deadline: float) -> None:
        self.reply_hash = reply_hash
        self.size = size
        self.deadline = deadline
        self.more_nils: i64 = 0  # after the first, and before the key was written


@final
class Shadow:
    def __init__(self, max_bytes: i64, max_age: float) -> None:
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._bytes: i64 = 0
        self._ghosts: OrderedDict[bytes, _Ghost] = OrderedDict()

    def read(self, name: bytes, rule: Rule, reply: bytes, reads: i64, now: float) -> None:
        """`name` is a string's key, or the whole command that reads a hash."""
        ghost, absent = self._ghosts.get(name), is_nil(reply)
        if ghost is not None and ghost.reply_hash == hash(reply) and now < ghost.deadline:
            self._ghosts.move_to_end(name)
            if absent and rule.mode == "observe":
                ghost.more_nils += 1  # whether they share a rebuild shows when the key is written
            else:
                rule.counters.count_saving(HIT, 1)
            return
        self.written(name, rule, not absent)
        if absent and rule.mode == "observe":
            rule.counters.count_saving(FILTER, 1)
        elif reads < reads_to_admit(rule.observed_staleness):
            return
        ghost = _Ghost(hash(reply), ENTRY_OVERHEAD + len(name) + len(reply), now + self._max_age)
        self._ghosts[name] = ghost
        self._bytes += ghost.size
        while self._bytes > self._max_bytes:
            self._bytes -= self._ghosts.popitem(last=False)[1].size

    def written(self, key: bytes, rule: Rule, is_rebuilt: bool) -> None:
        ghost = self._ghosts.pop(key, None)
        if ghost is not None:
            self._bytes -= ghost.size
            if ghost.more_nils:
                rule.counters.count_saving(REBUILD if is_rebuilt else HIT, ghost.more_nils)

    def clear(self) -> None:
        self._ghosts.clear()
        self._bytes = 0
