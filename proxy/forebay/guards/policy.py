"""The deny list and the namespace."""

import re
from typing import Final, final

from forebay.commands.spec import Spec
from forebay.resp.requests import arguments

# They reach keys without naming them.
_UNBOUNDED: Final = frozenset(
    b"""flushall flushdb sflush swapdb randomkey monitor debug trimslots clusterscan
    cluster|getkeysinslot""".split()
)
_NAME_CHANNELS: Final = (b"spublish", b"ssubscribe", b"sunsubscribe")
_WILDCARD: Final = re.compile(rb"[*?\[\\]")


@final
class Policy:
    def __init__(self, denied: list[str], namespace: list[str]) -> None:
        self.denied = {"|".join(name.lower().split()).encode() for name in denied}
        self.namespace = tuple([prefix.encode() for prefix in namespace])

    def denies(self, name: bytes, first: bytes) -> bytes | None:
        """Returns the entry of the list that covers the command."""
        for entry in (name.lower(), name.lower() + b"|" + first[:64].lower()):
            if entry in self.denied:
                return entry
        return None

    def key_outside(self, spec: Spec, frame: bytes, first: bytes) -> bytes | None:
        """The first key or pattern that is outside the namespace. Empty stands for any key."""
        if spec.name in _NAME_CHANNELS:
            return None
        if spec.guessed or spec.name in _UNBOUNDED:
            return b""
        for key in [first] if spec.keyed_by_first else _reach(spec, arguments(frame)):
            if not key.startswith(self.namespace):
                return key
        return None


def _reach(spec: Spec, words: list[bytes]) -> list[bytes]:
    if spec.name == b"keys":
        patterns = words[1:]
    elif spec.name == b"scan":
        pairs = zip(words[2::2], words[3::2], strict=False)
        patterns = [value for option, value in pairs if option.upper() == b"MATCH"] or [b""]
    elif spec.name == b"forebay":
        return words[3:] if words[1].upper() == b"KNOWN" else words[2:]
    elif spec.name in (b"sort", b"sort_ro"):
        return [words[1], *_sort_reach(words[2:])]
    else:
        return spec.keys(words)
    return [_WILDCARD.split(pattern, maxsplit=1)[0] for pattern in patterns]


def _sort_reach(options: list[bytes]) -> list[bytes]:
    reach: list[bytes] = []
    place = 0
    while place < len(options) - 1:
        option, value = options[place].upper(), options[place + 1]
        if option == b"STORE":
            reach.append(value)
        elif option in (b"BY", b"GET") and b"*" in value:
            reach.append(value.partition(b"*")[0])
        place += 2 if option in (b"STORE", b"BY", b"GET") else 1
    return reach
