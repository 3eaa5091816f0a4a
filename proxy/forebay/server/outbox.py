"""What a client has yet to read.

The transport gets a slice at a time. It would otherwise keep a long reply whole while reporting
only its unsent end, and keep an object for each short one.
"""

from asyncio import Transport
from collections import deque
from typing import Final, final

from mypy_extensions import i64

_SLICE_BYTES: Final = 512 * 1024
TLS_SLICE_BYTES: Final = 16 * 1024  # its buffer never shrinks from the most that it has held
_MERGE_BYTES: Final = 8 * 1024


@final
class Outbox:
    def __init__(self) -> None:
        self.congested = False
        self.slice_bytes: i64 = _SLICE_BYTES
        self.held: i64 = 0  # bytes in memory here
        self._pieces: deque[bytes] | None = None
        self._offset: i64 = 0  # into the first

    def unsent(self, transport: Transport) -> i64:
        return self.held - self._offset + transport.get_write_buffer_size()

    def write(self, transport: Transport, data: bytes) -> None:
        pieces = self._pieces
        if pieces is None:
            if not self.congested and len(data) <= self.slice_bytes:
                transport.write(data)
                return
            pieces = self._pieces = deque()
        if pieces and len(pieces[-1]) + len(data) <= _MERGE_BYTES:
            pieces[-1] += data
        else:
            pieces.append(data)
        self.held += len(data)
        self.pump(transport)

    def pump(self, transport: Transport) -> None:
        while self._pieces and not self.congested and not transport.is_closing():
            first, start = self._pieces[0], self._offset
            if len(first) - start > self.slice_bytes:
                self._offset += self.slice_bytes
                transport.write(memoryview(first)[start : self._offset])
            else:
                self._pieces.popleft()
                self.held -= len(first)
                self._offset = 0
                transport.write(first[start:])  # a copy, which lets go of the rest
        if not self._pieces:
            self._pieces = None

    def clear(self) -> None:
        self._pieces = None
        self.held = self._offset = 0
