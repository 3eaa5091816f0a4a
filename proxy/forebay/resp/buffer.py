"""The input buffer under both framers. Each byte is copied a fixed number of times, and a long
frame is in memory once."""

from io import BytesIO
from typing import Final

from mypy_extensions import i64

LONG_BULK_BYTES: Final = 16 * 1024


class ProtocolError(Exception):
    """The stream is not RESP. For requests, the message is Redis's own."""


class Buffer:
    def __init__(self) -> None:
        self._data = b""
        self._position: i64 = 0
        self._chunks: list[bytes] = []  # received behind `_data`
        self._chunk_bytes: i64 = 0
        self._missing: i64 = 0  # bytes that must arrive before another scan can get further
        self._head: BytesIO | None = None  # the scanned part of an unfinished frame
        self._head_bytes: i64 = 0
        self._left: i64 = 0  # elements that the unfinished frame still lacks
        self._passing: i64 = 0  # the rest of a long bulk string, which goes to the head unseen
        self._in_bulk = False  # the next scan starts at that string's CRLF
        self._dropping = False

    def feed(self, data: bytes) -> None:
        if self._position == len(self._data) and self._chunk_bytes == 0:
            passed = min(self._passing, i64(len(data)))
            self._passing -= passed
            self._set_aside(data, 0, passed)
            self._data = data
            self._position = passed
            self._missing = 0
        else:
            self._chunks.append(data)
            self._chunk_bytes += len(data)

    def buffered(self) -> i64:
        return self._head_bytes + len(self._data) - self._position + self._chunk_bytes

    def drop_frame(self) -> None:
        """Frees the unfinished frame, if there is one. It then comes out empty."""
        self._dropping = self._dropping or self._head is not None
        self._head = None
        self._head_bytes = 0

    def _refill(self) -> bool:
        if self._chunk_bytes == 0 or self._chunk_bytes < self._missing:
            return False
        self._chunks.insert(0, self._data[self._position :])
        self._data = b"".join(self._chunks)
        self._chunks.clear()
        self._position = self._chunk_bytes = self._missing = 0
        return True

    def _set_aside(self, data: bytes, start: i64, end: i64) -> None:
        if end > start and not self._dropping:
            if self._head is None:
                self._head = BytesIO()
            self._head.write(memoryview(data)[start:end])
            self._head_bytes += end - start

    def _suspend(self, position: i64, left: i64, missing: i64) -> None:
        """Sets aside what was scanned of a frame, up to the element at `position`."""
        self._set_aside(self._data, self._position, position)
        self._position = position
        self._left = left
        self._missing = missing

    def _suspend_in_bulk(self, position: i64, left: i64, missing: i64) -> None:
        """The same for a bulk string whose content the scanner does not need."""
        if missing - self._chunk_bytes < LONG_BULK_BYTES:
            self._suspend(position, left, missing)
            return
        self._suspend(len(self._data), left, 0)
        for chunk in self._chunks:
            self._set_aside(chunk, 0, len(chunk))
        self._passing = missing - self._chunk_bytes - 2
        self._in_bulk = True
        self._chunks.clear()
        self._data = b""
        self._position = self._chunk_bytes = 0

    def _take(self, end: i64) -> bytes:
        """Returns the frame that ends at `end`."""
        data, head = self._data, self._head
        if head is not None:
            self._set_aside(data, self._position, end)
            frame = head.getvalue()  # hands its memory over
            self._head = None
            self._head_bytes = 0
        elif self._dropping:
            self._dropping = False
            frame = b""
        elif self._position == 0 and end == len(data):
            frame = data
        else:
            frame = data[self._position : end]
        self._left = 0
        if end == len(data):
            self._data = b""
            end = 0
        self._position = end
        return frame
