"""Builds commands and replies, and decodes the few replies whose values Forebay needs."""

from collections.abc import Callable
from typing import Any, Final, cast

import hiredis
from librt.strings import BytesWriter
from mypy_extensions import i64, u8

# hiredis declares this as taking a tuple of exactly one element.
_pack: Final = cast(Callable[[tuple[bytes | str | int, ...]], bytes], hiredis.pack_command)

OK: Final = b"+OK\r\n"
NIL2: Final = b"$-1\r\n"
NIL3: Final = b"_\r\n"
_STAR: Final = 42
_DOLLAR: Final = 36
_ZERO: Final = 48


class ReplyError(Exception):
    """Upstream answered one of Forebay's own commands with an error, or not at all."""


def pack(arguments: list[bytes]) -> bytes:
    """As `command`, for the request path, where hiredis's printf would be too slow."""
    frame = BytesWriter()
    _write_header(frame, _STAR, len(arguments))
    for argument in arguments:
        _write_bulk(frame, argument)
    return frame.getvalue()


def command(*arguments: bytes | str | int) -> bytes:
    return _pack(arguments)


def bulk(value: bytes) -> bytes:
    reply = BytesWriter()
    _write_bulk(reply, value)
    return reply.getvalue()


def _write_bulk(out: BytesWriter, value: bytes) -> None:
    _write_header(out, _DOLLAR, len(value))
    out.write(value)
    out.write(b"\r\n")


def _write_header(out: BytesWriter, kind: u8, number: i64) -> None:
    out.append(kind)
    _write_digits(out, number)
    out.write(b"\r\n")


def _write_digits(out: BytesWriter, number: i64) -> None:
    if number >= 10:
        _write_digits(out, number // 10)
    out.append(u8(_ZERO + number % 10))


def integer(value: int) -> bytes:
    return b":%d\r\n" % value


def array(encoded: list[bytes], marker: bytes = b"*") -> bytes:
    return b"".join([b"%b%d\r\n" % (marker, len(encoded)), *encoded])


def mapping(encoded: list[bytes], protocol: int) -> bytes:
    """`encoded` holds keys and values in turn."""
    if protocol == 2:
        return array(encoded)
    return b"%%%d\r\n%b" % (len(encoded) // 2, b"".join(encoded))


def text(value: bytes, protocol: int) -> bytes:
    return bulk(value) if protocol == 2 else b"=%d\r\ntxt:%b\r\n" % (len(value) + 4, value)


def error(message: bytes) -> bytes:
    """`message` starts with its code, such as ERR."""
    return b"-%b\r\n" % message.replace(b"\r", b" ").replace(b"\n", b" ")


def own_error(cause: str) -> bytes:
    """An error that Redis would not have given, marked so that nobody looks for it there."""
    return error(b"ERR forebay: " + cause.encode())


def is_own_error(reply: bytes) -> bool:
    return reply.startswith(b"-ERR forebay: ")


def decode(reply: bytes) -> Any:
    reader = hiredis.Reader()
    reader.feed(reply)
    value = reader.gets()
    if isinstance(value, hiredis.ReplyError):
        raise ReplyError(str(value).removeprefix("ERR forebay: "))
    return value


def fields(flat: list[Any]) -> dict[bytes, Any]:
    """A map as RESP2 sends it."""
    return dict(zip(flat[::2], flat[1::2], strict=True))
