"""How long a command may keep a node silent by its own request."""

from math import inf

_SECONDS_LAST = (b"blpop", b"brpop", b"brpoplpush", b"blmove", b"bzpopmin", b"bzpopmax")
_STREAM_READS = (b"xread", b"xreadgroup")


def blocking_time(name: bytes, arguments: list[bytes]) -> float | None:
    """Seconds, infinite where unknown, or None for a stream read that does not block."""
    if name in _SECONDS_LAST:
        return _seconds(arguments[-1], 1)
    if name in (b"blmpop", b"bzmpop"):
        return _seconds(arguments[1], 1)
    if name in (b"wait", b"waitaof"):
        return _seconds(arguments[-1], 1000)
    if name in _STREAM_READS:
        return _stream_block(arguments)
    return inf


def _stream_block(arguments: list[bytes]) -> float | None:
    found = None
    place = 1
    while place < len(arguments) - 1 and (word := arguments[place].upper()) != b"STREAMS":
        if word == b"BLOCK":
            found = _seconds(arguments[place + 1], 1000)
        place += 3 if word == b"GROUP" else 1
    return found


def _seconds(text: bytes, per_second: int) -> float:
    try:
        value = float(text) / per_second
    except ValueError:
        return inf
    return value if value > 0 else inf
