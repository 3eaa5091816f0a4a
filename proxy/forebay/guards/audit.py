"""Counts what the guards do, and logs it at a bounded rate.

A line never holds a value, a password or a whole key.
"""

import logging
from typing import Final, final

from mypy_extensions import i64

from forebay.guards.rate import Rate

log = logging.getLogger("forebay.audit")

REFUSED: Final = "refused"
CLOSED: Final = "closed"
_MAX_PREFIX_BYTES: Final = 32
_MAX_SHOWN_BYTES: Final = 128


@final
class Tally:
    def __init__(self, guard: str, action: str, lines: Rate | None) -> None:
        self.guard = guard
        self.action = action
        self.count: i64 = 0
        self._logged: i64 = 0
        self._lines = lines

    def add(self, now: float) -> bool:
        """Returns whether this one is to be logged."""
        self.count += 1
        return self._lines is None or self._lines.take(1.0, now, False) <= 0

    def log(self, facts: dict[str, object]) -> None:
        head = {"guard": self.guard, "action": self.action, "count": int(self.count - self._logged)}
        self._logged = self.count
        log.warning("audit", extra={"facts": head | facts})


@final
class Audit:
    def __init__(self, throttles: bool) -> None:
        self.tallies: list[Tally] = []
        self.flush = self._tally("flush", "forwarded", None)
        self.refused_flush = self._tally("flush", REFUSED, None)
        self.login = self._event("login", REFUSED)
        self.scope = self._event("scope", REFUSED)
        self.namespace = self._event("namespace", REFUSED)
        self.deny = self._event("deny", REFUSED)
        self.max_clients = self._event("max_clients", REFUSED)
        self.unauthenticated = self._event("unauthenticated", CLOSED)
        self.buffers = self._event("buffers", CLOSED)
        self.http = self._event("http", CLOSED)
        action = "throttled" if throttles else "reported"
        self.rate_limit = self._flood("rate_limit", action)
        self.distinct_keys = self._flood("distinct_keys", action)
        self.write_flood = self._flood("write_flood", action)
        self.miss_flood = self._flood("miss_flood", action)

    def _event(self, guard: str, action: str) -> Tally:
        return self._tally(guard, action, Rate(2.0, 25.0))

    def _flood(self, guard: str, action: str) -> Tally:
        return self._tally(guard, action, Rate(0.1, 10.5))

    def _tally(self, guard: str, action: str, lines: Rate | None) -> Tally:
        self.tallies.append(Tally(guard, action, lines))
        return self.tallies[-1]


def prefix_of(key: bytes) -> bytes:
    """Up to its first colon, which tells the kind of key but not whose it is."""
    return key[: key.find(b":", 1, _MAX_PREFIX_BYTES) + 1]


def as_text(name: bytes) -> str:
    """Safe for a page or a terminal: what does not print, as bidi controls, is spelt out."""
    text = name[:_MAX_SHOWN_BYTES].decode(errors="backslashreplace")
    shown = [
        each if each.isprintable() else each.encode("unicode_escape").decode() for each in text
    ]
    return "".join(shown) + "…" * (len(name) > _MAX_SHOWN_BYTES)
