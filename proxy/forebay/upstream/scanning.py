"""SCAN at a pace that leaves a node three quarters of its time."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic

from forebay.resp.encoding import command, decode

_COUNT = 1000
_REST = 3.0  # times as long as a step took


def literal_pattern(text: bytes) -> bytes:
    return re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", text)


async def scan(
    call: Callable[[bytes], Awaitable[bytes]], pattern: bytes
) -> AsyncIterator[list[bytes]]:
    """Raises ReplyError."""
    cursor = None
    while cursor != b"0":
        began = monotonic()
        step = command("SCAN", cursor or 0, "MATCH", pattern, "COUNT", _COUNT)
        cursor, keys = decode(await call(step))
        await asyncio.sleep((monotonic() - began) * _REST)
        yield keys
