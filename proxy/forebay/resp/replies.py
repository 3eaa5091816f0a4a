"""Finds where each RESP2 or RESP3 reply ends, without decoding it."""

from typing import Final, final

from mypy_extensions import i64

from forebay.resp.buffer import Buffer, ProtocolError

ERROR: Final = 45  # -
PUSH: Final = 62  # >
ARRAY: Final = 42  # *
_SET: Final = 126  # ~
MAP: Final = 37  # %
_ATTRIBUTES: Final = 124  # |
_BULK: Final = 36  # $
_VERBATIM: Final = 61  # =
_BULK_ERROR: Final = 33  # !
_NULL: Final = 95  # _
_CR: Final = 13
_LF: Final = 10
_ZERO: Final = 48
_LINE_TYPES: Final = b"+-:_,#("
_MAX_DIGITS: Final = 15


@final
class ReplyReader(Buffer):
    def __init__(self) -> None:
        super().__init__()
        self.saw_nested_push = False

    def next_reply(self) -> bytes | None:
        while True:
            if self._position < len(self._data) and self._missing == 0:
                end = self._scan()
                if end > 0:
                    return self._take(end)
            elif not self._refill():
                return None

    def _scan(self) -> i64:
        """Returns the end of the frame, or 0. Nesting needs no stack, only a count of elements."""
        data = self._data
        size: i64 = len(data)
        position = self._position
        left = max(self._left, i64(1))
        if self._in_bulk:
            if position + 2 > size:
                self._missing = 1
                return 0
            self._in_bulk = False
            position += 2
            left -= 1
        while left > 0:
            line_end = position + 1
            while line_end + 1 < size and (data[line_end] != _CR or data[line_end + 1] != _LF):
                line_end += 1
            if line_end + 2 > size:
                self._suspend(position, left, 1)
                return 0
            kind = i64(data[position])
            end = line_end + 2
            if kind == _BULK or kind == _VERBATIM or kind == _BULK_ERROR:
                length = _length(data, position + 1, line_end)
                if length >= 0:
                    end += length + 2
                    if end > size:
                        self._suspend_in_bulk(position, left, end - size)
                        return 0
            elif kind == ARRAY or kind == _SET:
                left += _count(data, position + 1, line_end)
            elif kind == MAP:
                left += 2 * _count(data, position + 1, line_end)
            elif kind == _ATTRIBUTES:
                left += 2 * _count(data, position + 1, line_end) + 1
            elif kind == PUSH:
                left += _count(data, position + 1, line_end)
                if position > self._position or self._head_bytes or self._dropping:
                    self.saw_nested_push = True
                    left += 1  # the enclosing reply did not count it
            elif data[position] not in _LINE_TYPES:
                raise ProtocolError("the reply is not RESP")
            position = end
            left -= 1
        return position


def _count(data: bytes, position: i64, end: i64) -> i64:
    return max(_length(data, position, end), i64(0))


def _length(data: bytes, position: i64, end: i64) -> i64:
    if data[position] == ERROR:
        return -1
    if end - position > _MAX_DIGITS:
        raise ProtocolError("the reply is not RESP")
    value: i64 = 0
    while position < end:
        digit = i64(data[position]) - _ZERO
        if digit < 0 or digit > 9:
            raise ProtocolError("the reply is not RESP")
        value = value * 10 + digit
        position += 1
    return value


def elements(aggregate: bytes) -> list[bytes]:
    """The elements of an array, set, push or map (keys and values in turn), still encoded."""
    if aggregate.startswith(b"*1\r\n"):
        return [aggregate[4:]]
    reader = ReplyReader()
    reader.feed(aggregate[aggregate.index(b"\n") + 1 :])
    found: list[bytes] = []
    while (element := reader.next_reply()) is not None:
        found.append(element)
    return found


def is_error(reply: bytes) -> bool:
    return len(reply) > 0 and reply[0] == ERROR


def without_arguments(error: bytes) -> bytes:
    """Redis repeats the start of a command that it does not know."""
    return error[:-2].partition(b", with args")[0] + b"\r\n"


def is_nil(reply: bytes) -> bool:
    return reply[0] == _NULL or (reply[1] == ERROR and reply[0] in (_BULK, ARRAY))


def integer_of(reply: bytes) -> int:
    return int(reply[1:])


def first_error(replies: list[bytes]) -> bytes | None:
    for reply in replies:
        if is_error(reply):
            return reply
    return None
