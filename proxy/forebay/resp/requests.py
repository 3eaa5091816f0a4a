"""Frames a client's commands, accepting and refusing what Redis does.

Every frame that comes out is canonical RESP, so no client can break a link that others share.
"""

import re
from typing import Final, final

from mypy_extensions import i64

from forebay.resp.buffer import Buffer, ProtocolError
from forebay.resp.encoding import pack
from forebay.resp.inline import split_inline

MAX_LINE_BYTES: Final = 64 * 1024
MAX_ARGUMENT_BYTES: Final = 512 * 1024 * 1024
MAX_REQUEST_BYTES: Final = 1024 * 1024 * 1024
MAX_ARGUMENTS: Final = 2**31 - 1
MAX_ARGUMENTS_BEFORE_LOGIN: Final = 10
MAX_ARGUMENT_BYTES_BEFORE_LOGIN: Final = 16 * 1024

_KEPT_NAME_BYTES: Final = 32
_CR: Final = 13
_LF: Final = 10
_ZERO: Final = 48
_STAR: Final = 42
_MINUS: Final = 45
_DOLLAR: Final = 36
_INCOMPLETE: Final = -1
_NEGATIVE: Final = -2
_MALFORMED: Final = -3
_HTTP: Final = re.compile(rb"[A-Z_-]+ (?:/|\*|https?://)\S* HTTP/[0-9.]+\r?\n")


class HttpRequestError(ProtocolError):
    """Its method may be a command, and a web page can choose its body."""


def parse_integer(text: bytes) -> int | None:
    """Reads a 64-bit integer as strictly as Redis does."""
    size: i64 = len(text)
    start: i64 = 1 if size and text[0] == _MINUS else 0
    if size == start or size > start + 19 or (text[start] == _ZERO and size > 1):
        return None
    value = 0
    for place in range(start, size):
        digit = text[place] - _ZERO
        if digit < 0 or digit > 9:
            return None
        value = value * 10 + (-digit if start else digit)
    return value if size < 19 or -(2**63) <= value < 2**63 else None


def arguments(frame: bytes) -> list[bytes]:
    """Splits a frame that RequestReader has accepted."""
    found: list[bytes] = []
    size: i64 = len(frame)
    position: i64 = 1
    while frame[position] != _CR:
        position += 1
    position += 3
    while position < size:
        length: i64 = 0
        while frame[position] != _CR:
            length = length * 10 + i64(frame[position]) - _ZERO
            position += 1
        position += 2
        found.append(frame[position : position + length])
        position += length + 3
    return found


def _find(data: bytes, terminator: bytes, start: i64) -> i64:
    """As in Redis, a line with a NUL in it never ends."""
    end: i64 = data.find(terminator, start)
    return -1 if end >= 0 and data.find(b"\0", start, end) >= 0 else end


def _holds(data: bytes, start: i64, length: i64, word: bytes) -> bool:
    if length != len(word):
        return False
    for place in range(length):  # noqa: SIM110 (compiled, a loop is faster)
        if data[start + place] != word[place]:
            return False
    return True


@final
class RequestReader(Buffer):
    """After `advance()` returns True, the public attributes describe the next command."""

    def __init__(self) -> None:
        super().__init__()
        self.frame = b""
        self.name = b""
        self.first = b""  # the first argument after the name, which is usually the key
        self.count: i64 = 0  # arguments, the name included
        self.before_login = False
        self._line_end: i64 = 0
        self._irregular = False  # Redis skips the bytes where CRLF belongs without looking

    def advance(self) -> bool:
        while True:
            if self._position < len(self._data) and self._missing == 0:
                if self._scan():
                    return True
            elif not self._refill():
                self.frame = b""  # an idle client must not keep a long one in memory
                if not self._left:
                    self.first = b""
                    if len(self.name) > _KEPT_NAME_BYTES:
                        self.name = b""
                return False

    def _scan(self) -> bool:
        data = self._data
        size: i64 = len(data)
        position = self._position
        left = self._left
        if left == 0:
            if data[position] != _STAR:
                return self._scan_inline()
            left = self._read_length(data, position, "mbulk")
            if left == _INCOMPLETE:
                self._missing = 1
                return False
            if left == _MALFORMED or left > MAX_ARGUMENTS:
                raise ProtocolError("invalid multibulk length")
            if left > MAX_ARGUMENTS_BEFORE_LOGIN and self.before_login:
                raise ProtocolError("unauthenticated multibulk length")
            position = self._line_end
            if left <= 0:
                self._position = position
                return False
            self.count = left
            self.first = b""
        elif self._in_bulk:
            if position + 2 > size:
                self._missing = 1
                return False
            self._in_bulk = False
            self._irregular = self._irregular or data[position : position + 2] != b"\r\n"
            position += 2
            left -= 1
        while left > 0:
            length = self._read_length(data, position, "bulk")
            if length == _INCOMPLETE:
                return self._wait(position, left, 1)
            if data[position] != _DOLLAR:
                if self._read_unusual_length(data, position, "bulk") == _INCOMPLETE:
                    return self._wait(position, left, 1)
                raise ProtocolError(f"expected '$', got '{chr(data[position])}'")
            if length < 0 or length > MAX_ARGUMENT_BYTES:
                raise ProtocolError("invalid bulk length")
            if self.before_login and length > MAX_ARGUMENT_BYTES_BEFORE_LOGIN:
                raise ProtocolError("unauthenticated bulk length")
            start = self._line_end
            end = start + length
            if end + 2 > size:
                return self._wait(position, left, end + 2 - size)
            if data[end] != _CR or data[end + 1] != _LF:
                self._irregular = True
            if left == self.count:
                if not _holds(data, start, length, self.name):  # else its hash is known too
                    self.name = data[start:end]
            elif left == self.count - 1:
                self.first = data[start:end]
            position = end + 2
            left -= 1
        self.frame = self._take(position)
        if self._irregular:
            self._irregular = False
            self.frame = pack(arguments(self.frame))
        return True

    def _wait(self, position: i64, left: i64, missing: i64) -> bool:
        if missing > 1 and left < self.count - 1:
            self._suspend_in_bulk(position, left, missing)
        else:
            self._suspend(position, left, missing)
        if self._head_bytes + missing > MAX_REQUEST_BYTES:
            raise ProtocolError("request is larger than 1 GiB")
        return False

    def _read_length(self, data: bytes, start: i64, kind: str) -> i64:
        """Reads the number after the type byte at `start`, and sets `_line_end`."""
        last: i64 = len(data) - 1
        position = start + 1
        value: i64 = 0
        while position < last and position - start <= 10:
            digit = i64(data[position]) - _ZERO
            if digit < 0 or digit > 9:
                if digit != _CR - _ZERO or data[position + 1] != _LF or position == start + 1:
                    break
                if data[start + 1] == _ZERO and position > start + 2:
                    break
                self._line_end = position + 2
                return value
            value = value * 10 + digit
            position += 1
        return self._read_unusual_length(data, start, kind)

    def _read_unusual_length(self, data: bytes, start: i64, kind: str) -> i64:
        end = _find(data, b"\r", start)
        if end < 0 and len(data) - start > MAX_LINE_BYTES:
            raise ProtocolError(f"too big {kind} count string")
        if end < 0 or end + 1 == len(data):
            return _INCOMPLETE
        self._line_end = end + 2
        self._irregular = True
        value = parse_integer(data[start + 1 : end])
        if value is None:
            return _MALFORMED
        return _NEGATIVE if value < 0 else value

    def _scan_inline(self) -> bool:
        end = _find(self._data, b"\n", self._position)
        if end < 0:
            if len(self._data) - self._position > MAX_LINE_BYTES:
                raise ProtocolError("too big inline request")
            self._missing = 1
            return False
        line = self._take(end + 1)
        if _HTTP.fullmatch(line):
            raise HttpRequestError
        words = split_inline(line)
        if not words:
            return False
        self.frame = pack(words)
        self.name = words[0]
        self.first = words[1] if len(words) > 1 else b""
        self.count = len(words)
        return True
