"""The input buffer under both framers. Each byte is copied a fixed number of times."""

from mypy_extensions import i64


class ProtocolError(Exception):
    """The stream is not RESP. For requests, the message is Redis's own."""


class Buffer:
    def __init__(self) -> None:
        self._data = b""
        self._position: i64 = 0
        self._chunks: list[bytes] = []  # received behind `_data`
        self._chunk_bytes: i64 = 0
        self._missing: i64 = 0  # bytes that must arrive before another scan can get further
        self._head: list[bytes] = []  # the scanned part of an unfinished frame
        self._head_bytes: i64 = 0
        self._left: i64 = 0  # elements that the unfinished frame still lacks

    def feed(self, data: bytes) -> None:
        if self._position == len(self._data) and self._chunk_bytes == 0:
            self._data = data
            self._position = 0
            self._missing = 0
        else:
            self._chunks.append(data)
            self._chunk_bytes += len(data)

    def buffered(self) -> i64:
        return self._head_bytes + len(self._data) - self._position + self._chunk_bytes

    def _refill(self) -> bool:
        if self._chunk_bytes == 0 or self._chunk_bytes < self._missing:
            return False
        self._chunks.insert(0, self._data[self._position :])
        self._data = b"".join(self._chunks)
        self._chunks.clear()
        self._position = self._chunk_bytes = self._missing = 0
        return True

    def _suspend(self, position: i64, left: i64, missing: i64) -> None:
        """Sets aside what was scanned of a frame, up to the element at `position`."""
        if position > self._position:
            self._head.append(self._data[self._position : position])
            self._head_bytes += position - self._position
        self._position = position
        self._left = left
        self._missing = missing

    def _take(self, end: i64) -> bytes:
        """Returns the frame that ends at `end`."""
        data = self._data
        frame = data if self._position == 0 and end == len(data) else data[self._position : end]
        if self._head_bytes:
            self._head.append(frame)
            frame = b"".join(self._head)
            self._head.clear()
            self._head_bytes = 0
        self._left = 0
        if end == len(data):
            self._data = b""
            end = 0
        self._position = end
        return frame
