"""Finds the keys among a command's arguments, from the server's key specifications."""

from typing import final

from forebay.resp.requests import parse_integer


@final
class KeyRange:
    """One run of keys. It starts at `index`, or after `keyword` searched from there."""

    def __init__(self, index: int, last: int = 0, step: int = 1, written: bool = True) -> None:
        self.index = index
        self.last = last  # relative to the start; negative counts from the end
        self.step = step
        self.written = written
        self.keyword = b""
        self.share = 0  # above 1: keys take only 1/share of the rest, as in XREAD
        self.count_at = -1  # from the start: where the number of keys stands, as in EVAL
        self.first_at = 0

    def keys(self, arguments: list[bytes]) -> list[bytes]:
        if self.keyword and self.index > 0 and self.last == 0 and self.count_at < 0:
            # An option such as STORE can be repeated, and Redis takes the last.
            places = range(self.index, len(arguments) - 1)
            return [arguments[at + 1] for at in places if arguments[at].upper() == self.keyword]
        start = self._start(arguments)
        size = len(arguments)
        if self.count_at >= 0:
            if start + self.count_at >= size:
                return []
            count = max(parse_integer(arguments[start + self.count_at]) or 0, 0)
            start += self.first_at
            end = start + count * self.step
        elif self.last >= 0:
            end = start + self.last + 1
        elif self.share > 1:
            end = start + (size - start) // self.share + self.last + 1
        else:
            end = size + self.last + 1
        return arguments[start : min(end, size) : self.step]

    def _start(self, arguments: list[bytes]) -> int:
        if not self.keyword:
            return self.index
        size = len(arguments)
        places = range(self.index, size) if self.index > 0 else range(size + self.index, 0, -1)
        for place in places:
            if arguments[place].upper() == self.keyword:
                return place + 1
        return size


def after_keyword(keyword: bytes, index: int, last: int = 0) -> KeyRange:
    found = KeyRange(index, last)
    found.keyword = keyword
    return found


def counted(index: int) -> KeyRange:
    found = KeyRange(index)
    found.count_at = 0
    found.first_at = 1
    return found
