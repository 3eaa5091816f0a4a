"""What must hold for any bytes that reach the framers. The tests and `scripts/fuzz.py` share it."""

import random
import socket
from contextlib import suppress

import hiredis

from forebay.resp.buffer import ProtocolError
from forebay.resp.encoding import error, pack
from forebay.resp.replies import ReplyReader
from forebay.resp.requests import HttpRequestError, RequestReader, arguments
from support.servers import Closing, Server

# Their replies end the connection, or differ from one connection to the next.
_NOT_COMPARABLE = {b"quit", b"post", b"host:", b"hello"}


class Judge(Closing):
    """A real server that runs nothing but ECHO. Its errors repeat what it took the words to be."""

    def __init__(self):
        self._server = Server("--unixsocket", "socket", config="user default on nopass +echo +ping")
        self.is_redis = b"valkey" not in self.answer(b"HELLO\r\n")

    def answer(self, stream):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(30)
            connection.connect(str(self._server.folder / "socket"))
            connection.sendall(stream)
            connection.shutdown(socket.SHUT_WR)
            pieces = []
            with suppress(ConnectionResetError):
                while piece := connection.recv(1 << 16):
                    pieces.append(piece)
            return b"".join(pieces)

    def close(self):
        self._server.close()


def in_pieces(stream):
    chance, start = random.Random(stream), 0
    while start < len(stream):
        end = start + chance.choice([1, 1, 2, 7, len(stream) // 3 + 1])
        yield stream[start:end]
        start = end


def _read_requests(pieces):
    reader, frames = RequestReader(), []
    try:
        for piece in pieces:
            reader.feed(piece)
            while reader.advance():
                words = arguments(reader.frame)
                assert reader.frame == pack(words)
                assert (reader.name, reader.first, reader.count) == (*[*words, b""][:2], len(words))
                frames.append(reader.frame)
    except HttpRequestError:
        return frames, None
    except ProtocolError as failure:
        return frames, error(b"ERR Protocol error: " + str(failure).encode("latin-1"))
    return frames, b""


def check_requests(stream, judge):
    """Redis must answer the stream as it answers our reading of it."""
    frames, refusal = _read_requests([stream])
    assert _read_requests(in_pieces(stream)) == (frames, refusal)
    if (
        refusal is not None
        and not {arguments(frame)[0].lower() for frame in frames} & _NOT_COMPARABLE
    ):
        theirs, ours = judge.answer(stream), judge.answer(b"".join(frames)) + refusal
        if b"\0" in stream and not refusal:
            # At a NUL in a length, Redis 7 waits for good and Redis 8 refuses. Neither runs more.
            theirs = theirs.partition(b"-ERR Protocol error")[0]
        assert theirs == ours, (stream, theirs, ours)


def read_replies(pieces):
    reader, frames = ReplyReader(), []
    with suppress(ProtocolError):
        for piece in pieces:
            reader.feed(piece)
            frames += iter(reader.next_reply, None)
    return frames


def check_replies(stream):
    """Frames are the stream's own bytes, however it is cut, and each is one reply to hiredis."""
    frames = read_replies([stream])
    assert read_replies(in_pieces(stream)) == frames
    assert stream.startswith(b"".join(frames))
    for frame in frames:
        if b">" not in frame and b"|" not in frame:  # hiredis counts pushes and attributes wrongly
            reader = hiredis.Reader(notEnoughData=...)
            reader.feed(frame)
            with suppress(hiredis.ProtocolError, TypeError, ValueError, RecursionError):
                assert reader.gets() is not ..., frame
                assert reader.gets() is ..., frame
