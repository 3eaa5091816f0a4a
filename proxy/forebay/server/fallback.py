"""`stale_if_error`: answers from old local copies while upstream is out of service."""

from collections import OrderedDict
from time import monotonic
from typing import Final, final

from forebay.cache.store import Entry
from forebay.coherence.coherence import Coherence
from forebay.coherence.tracker import Tracker
from forebay.server.client import CacheableRead

_TICK_SECONDS: Final = 0.05
MAX_REMEMBERED_LOGINS: Final = 256


@final
class Fallback:
    def __init__(self, coherence: Coherence) -> None:
        self._coherence = coherence
        self._logins: OrderedDict[bytes, bytes] = OrderedDict()
        self._new: list[CacheableRead] = []
        self._slow: list[CacheableRead] = []

    def copy(self, entry: Entry, now: float) -> bytes | None:
        """The entry's reply, if it was within its bounds less than `stale_if_error` ago."""
        source, rule = entry.source, entry.rule
        if not isinstance(source, Tracker) or entry.era != source.era or rule.stale_if_error == 0:
            return None
        if now >= min(entry.deadline, entry.proved_at() + rule.max_staleness) + rule.stale_if_error:
            return None
        # Even now, nothing may be served that a write through this sidecar could have changed.
        coherence = self._coherence
        blind_write_at = coherence.blind_write_at
        if coherence.topology.clustered:
            owner = coherence.topology.node_of(entry.key)
            blind_write_at = max(owner.blind_write_at, source.node.blind_write_at)
        return entry.reply if entry.proved_at() > blind_write_at else None

    def is_cut_off(self, key: bytes, now: float, suspected: bool) -> bool:
        node = self._coherence.topology.node_of(key)
        if suspected:
            node.probe_soon()
        return node.is_silent(now)

    def watch(self, read: CacheableRead) -> None:
        """A frozen node gives no error until `timeout`, and the client should not wait for that."""
        if not self._new and not self._slow:
            self._coherence.topology.context.loop.call_later(_TICK_SECONDS, self._tick)
        self._new.append(read)

    def _tick(self) -> None:
        now = monotonic()
        self._slow = [read for read in self._slow if not read.fall_back(now)] + self._new
        self._new = []
        if self._slow:
            self._coherence.topology.context.loop.call_later(_TICK_SECONDS, self._tick)

    def remember_login(self, login: bytes, reply: bytes) -> None:
        """So that a client can connect during an outage, the way that another did before it."""
        if self._coherence.serves_old_copies:
            self._logins.pop(login, None)
            self._logins[login] = reply
            if len(self._logins) > MAX_REMEMBERED_LOGINS:
                self._logins.popitem(last=False)

    def forget_login(self, login: bytes) -> None:
        self._logins.pop(login, None)

    def recall_login(self, login: bytes) -> bytes | None:
        return self._logins.get(login)
