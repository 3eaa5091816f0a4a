"""Splits an inline command, the form that people type into telnet, with Redis's quoting."""

import re

from forebay.resp.buffer import ProtocolError

_WORD = re.compile(
    rb"""\s*+ (?P<bare>[^ \t\r\n"']*+)
         (?: "(?P<double>(?:\\.|[^"\\])*+)" (?=\s)
           | '(?P<single>(?:\\'|[^'])*+)' (?=\s)
           | (?=\s) )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}


def split_inline(line: bytes) -> list[bytes]:
    """`line` ends with its line feed."""
    words = []
    position, end = 0, len(line.rstrip())
    while position < end:
        word = _WORD.match(line, position)
        if word is None:
            raise ProtocolError("unbalanced quotes in request")
        double = _ESCAPE.sub(_unescape, word["double"] or b"")
        words.append(word["bare"] + double + (word["single"] or b"").replace(b"\\'", b"'"))
        position = word.end()
    return words


def _unescape(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else _CONTROLS.get(escape[2], escape[2])
