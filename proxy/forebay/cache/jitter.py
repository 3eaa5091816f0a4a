"""Lengthens a relative TTL by a random amount, so that keys set together do not expire together."""

from collections.abc import Callable
from typing import Final

from forebay.cache.rules import Rule
from forebay.resp.requests import parse_integer

MAX_SHARE_SECONDS: Final = 300.0
# Above some 30,000 years, jitter could turn a TTL that Redis accepts into one that it refuses.
_MAX_TTL_MS: Final = 10**15
_IN_MILLISECONDS: Final = {b"EX": b"PX", b"SETEX": b"PSETEX", b"EXPIRE": b"PEXPIRE"}


def ttl_place(name: bytes, arguments: list[bytes], rule: Rule) -> int:
    """Where a SET, SETEX or PSETEX has a TTL that may get jitter, or 0."""
    if name != b"set":
        return 2
    found = 0
    place = 3
    while place < len(arguments):
        option = arguments[place].upper()
        if option in (b"EX", b"PX") and not found and place + 1 < len(arguments):
            place += 1
            found = place
        elif option not in (b"XX", b"GET") and not (option == b"NX" and rule.fills_with_nx):
            return 0
        place += 1
    return found


def milliseconds_at(arguments: list[bytes], place: int) -> int:
    in_seconds = arguments[_unit_place(place)].upper() in _IN_MILLISECONDS
    return (parse_integer(arguments[place]) or 0) * (1000 if in_seconds else 1)


def _unit_place(place: int) -> int:
    return 0 if place == 2 else place - 1


def jitter_span(rule: Rule, ttl: int) -> float:
    """The most that may be added to a TTL, both in milliseconds."""
    return rule.jitter_fixed * 1000 + min(rule.jitter_share * ttl, MAX_SHARE_SECONDS * 1000)


def add_jitter(arguments: list[bytes], place: int, rule: Rule, random: Callable[[], float]) -> bool:
    """Rewrites the TTL at `place` in milliseconds, so that short ones spread as well."""
    ttl = milliseconds_at(arguments, place)
    if not 0 < ttl < _MAX_TTL_MS:
        return False
    span = jitter_span(rule, ttl)
    if span < 1:
        return False
    arguments[place] = b"%d" % (ttl + int(random() * span))
    unit = arguments[_unit_place(place)]
    arguments[_unit_place(place)] = _IN_MILLISECONDS.get(unit.upper(), unit)
    return True
