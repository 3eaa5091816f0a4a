"""What Forebay needs to know about one command."""

from typing import Final, final

from mypy_extensions import i64

from forebay.commands.keys import KeyRange

# How a session handles a command.
FORWARD: Final = 0
GET: Final = 1
BUILT_IN: Final = 2  # a handler of that name answers it
CLUSTER_BUILT_IN: Final = 3  # the same on a Cluster; forwarded otherwise
TRANSACTION: Final = 4  # MULTI, EXEC and DISCARD
ALONE: Final = 5  # it blocks, or must overtake what is blocked, so it gets a link of its own
MGET: Final = 6
HASH_READ: Final = 7

# What a command does to the data.
NO_EFFECT: Final = 0
READS: Final = 1
WRITES: Final = 2  # its declared keys
WRITES_ANY: Final = 3  # perhaps keys that it does not declare
WRITES_SILENTLY: Final = 4  # or changes who may read what, and Redis announces none of it


@final
class Spec:
    def __init__(self, name: bytes, arity: i64, effect: i64) -> None:
        self.name = name  # lower case; a subcommand's is like b"client|id"
        self.arity = arity  # negative: at least that many
        self.effect = effect
        self.handling: i64 = FORWARD
        self.ranges: list[KeyRange] = []
        self.keyed_by_first = False  # the first argument is the only key
        self.guessed = False  # nothing is known, so any argument may be a key
        self.split_step: i64 = 0  # above 0: it can be split by slot, with this many words a key
        self.merge = b""  # how replies from several nodes combine: Redis's response_policy
        self.runs_script = name.startswith((b"eval", b"fcall"))
        self.sets_string = name in (b"set", b"setex", b"psetex")
        self.allowed_in_multi = True
        self.subcommands: dict[bytes, Spec] | None = None

    def accepts(self, count: i64) -> bool:
        return count == self.arity if self.arity > 0 else count >= -self.arity

    def keys(self, arguments: list[bytes]) -> list[bytes]:
        return self._keys(arguments, False)

    def written_keys(self, arguments: list[bytes]) -> list[bytes]:
        return arguments[1:] if self.guessed else self._keys(arguments, True)

    def _keys(self, arguments: list[bytes], only_written: bool) -> list[bytes]:
        found: list[bytes] = []
        for run in self.ranges:
            if run.written or not only_written:
                found.extend(run.keys(arguments))
        if self.name == b"migrate" and arguments[3] == b"":
            return found[1:]  # the empty key stands for "see KEYS"
        return found
