"""Finds prefixes with no rule that hold cached data: a GET finds nothing, and a SET follows."""

from typing import Final, final

from mypy_extensions import i64

from forebay.guards.audit import prefix_of

MAX_PREFIXES: Final = 256
_RECENT_NILS: Final = 4096


@final
class Prefix:
    def __init__(self, name: bytes) -> None:
        self.name = name
        self.nils: i64 = 0
        self.refills: i64 = 0


@final
class PrefixAdvisor:
    def __init__(self) -> None:
        self._prefixes: dict[bytes, Prefix] = {}
        self._nils = [0] * _RECENT_NILS

    def found_nothing(self, key: bytes, prefix: bytes) -> None:
        hashed = hash(key) >> 2  # small enough for a machine word
        self._nils[hashed % _RECENT_NILS] = hashed
        known = self._prefixes.get(prefix)
        if known is not None:
            known.nils += 1

    def was_set(self, key: bytes) -> None:
        hashed = hash(key) >> 2
        if self._nils[hashed % _RECENT_NILS] != hashed:
            return
        self._nils[hashed % _RECENT_NILS] = 0
        name = prefix_of(key)
        known = self._prefixes.get(name)
        if known is None:
            if not name or len(self._prefixes) >= MAX_PREFIXES:
                return
            known = self._prefixes[name] = Prefix(name)
        known.refills += 1
        known.nils = max(known.nils, known.refills)  # those before it was listed

    def candidates(self) -> list[Prefix]:
        return sorted(self._prefixes.values(), key=lambda prefix: -prefix.refills)

    def tick(self, now: float) -> None:
        """Makes room for newcomers."""
        if len(self._prefixes) >= MAX_PREFIXES:
            self._prefixes = {each.name: each for each in self.candidates()[: MAX_PREFIXES // 2]}
