"""The keys behind the longest commands and replies of the last ten minutes."""

from time import monotonic
from typing import Final, final

from forebay.commands.table import CommandTable
from forebay.resp.requests import RequestReader
from forebay.sketches.hotkeys import MAX_LISTED_KEY_BYTES

LIST_SIZE: Final = 16
_KEEP_SECONDS: Final = 600.0


@final
class BigKeys:
    def __init__(self) -> None:
        self._seen: dict[bytes, tuple[int, float]] = {}  # its size, and when
        self._bar = 0

    def note(self, table: CommandTable, frame: bytes, size: int) -> None:
        if size < self._bar:
            return
        command = RequestReader()
        command.feed(frame[:MAX_LISTED_KEY_BYTES])
        command.advance()  # which finds the name and the key even if the rest is cut off
        if command.first and table.find(command.name, command.first, command.count).keyed_by_first:
            self._seen[command.first] = (size, monotonic())
            if len(self._seen) > LIST_SIZE:
                smallest = min(self._seen, key=self._seen.__getitem__)
                self._bar = self._seen.pop(smallest)[0] + 1

    def biggest(self) -> list[tuple[bytes, int]]:
        listed = [(key, seen[0]) for key, seen in self._seen.items()]
        return sorted(listed, key=lambda each: -each[1])

    def tick(self, now: float) -> None:
        self._seen = {
            key: seen for key, seen in self._seen.items() if now - seen[1] < _KEEP_SECONDS
        }
        if len(self._seen) < LIST_SIZE:
            self._bar = 0
