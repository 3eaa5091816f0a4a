"""Caps the TTL of the marker that an application stores for "not in the origin"."""

from typing import Final

from forebay.cache.rules import Rule
from forebay.resp.requests import parse_integer

_MILLISECONDS: Final = {b"EX": 1000, b"PX": 1, b"EXAT": 1000, b"PXAT": 1}


def sets_null(name: bytes, arguments: list[bytes], rule: Rule) -> bool:
    return rule.null_value is not None and arguments[2 if name == b"set" else 3] == rule.null_value


def cap_ttl(name: bytes, arguments: list[bytes], rule: Rule, unix_time: float) -> bool:
    """Rewrites a SET, SETEX or PSETEX, unless its TTL is short enough or Redis will refuse it."""
    cap = round(rule.null_ttl * 1000)
    if name != b"set":
        if (parse_integer(arguments[2]) or 0) * (1000 if name == b"setex" else 1) <= cap:
            return False
        arguments[0], arguments[2] = b"PSETEX", b"%d" % cap
        return True
    for place in range(3, len(arguments)):
        option = arguments[place].upper()
        if option == b"KEEPTTL":
            del arguments[place]
            break
        if option in _MILLISECONDS:
            given = parse_integer(b"".join(arguments[place + 1 : place + 2])) or 0
            start = int(unix_time * 1000) if option.endswith(b"AT") else 0
            if given * _MILLISECONDS[option] - start <= cap:
                return False
            del arguments[place : place + 2]
            break
    arguments += [b"PX", b"%d" % cap]
    return True
