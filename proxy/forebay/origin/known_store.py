"""The known-ID filter as Redis holds it: one string, so that it is lost whole or not at all.

It is a header, the bitmap, and then the digest of each ID that was added since. A sidecar follows
additions by reading on from where it stopped.
"""

import secrets
import struct
from typing import NamedTuple

from forebay.origin.upkeep import ask, own_key, run_script
from forebay.rebuild.companions import read_script
from forebay.resp.encoding import command
from forebay.upstream.endpoint import Profile
from forebay.upstream.topology import Topology

CHUNK_BYTES = 512 * 1024
DIGEST_BYTES = 16
_LAYOUT = struct.Struct(">4s8sQQQddI")
_FORMAT = b"FBK1"
HEADER_BYTES = _LAYOUT.size
_ADD, _READ, _SWAP = (
    read_script("forebay.origin", f"known_{name}.lua") for name in ("add", "read", "swap")
)


class Header(NamedTuple):
    generation: bytes
    capacity: int = 0  # 0 while it is incomplete
    bitmap_bytes: int = 0
    carried_bytes: int = 0  # of the digests, those that the generation before left
    error_rate: float = 0.5
    built_at: float = 0.0
    source: int = 0  # a checksum of the settings that it was built from

    def pack(self) -> bytes:
        return _LAYOUT.pack(_FORMAT, *self)


class Piece(NamedTuple):
    header: Header | None  # None if the key is missing
    length: int
    data: bytes
    is_followed: bool


class KnownStore:
    def __init__(self, topology: Topology, prefix: bytes) -> None:
        self._topology = topology
        self._prefix = prefix

    def key(self, kind: bytes = b"") -> bytes:
        return own_key(self._topology, b"known" + kind, self._prefix)

    async def add(self, digests: bytes, profile: Profile | None = None) -> None:
        empty = Header(secrets.token_bytes(8)).pack()
        for start in range(0, len(digests) or 1, CHUNK_BYTES):
            piece = digests[start : start + CHUNK_BYTES]
            await run_script(self._topology, _ADD, [self.key()], empty, piece, profile=profile)

    async def read(self, start: int) -> Piece:
        keys, span = [self.key(), self.key(b":followed")], (start, start + CHUNK_BYTES - 1)
        head, length, data, followed = await run_script(
            self._topology, _READ, keys, HEADER_BYTES, *span
        )
        is_ours = len(head) == HEADER_BYTES and head.startswith(_FORMAT)
        return Piece(Header(*_LAYOUT.unpack(head)[1:]) if is_ours else None, length, data, followed)

    async def replace(self, old: Header, old_length: int, parts: list[bytes | memoryview]) -> bool:
        draft = self.key(b":draft:" + secrets.token_hex(4).encode())
        await self._ask("SET", draft, b"", "EX", 600)
        for part in parts:
            for start in range(0, len(part), CHUNK_BYTES):
                await self._ask("APPEND", draft, bytes(part[start : start + CHUNK_BYTES]))
        state = (old.pack(), old_length, sum(map(len, parts)))
        swapped = bool(await run_script(self._topology, _SWAP, [self.key(), draft], *state))
        await self._ask("UNLINK", draft)
        return swapped

    async def discard(self) -> None:
        await self._ask("UNLINK", self.key())

    async def hold_lock(self, seconds: int, renewing: bool = False) -> bool:
        """Only spares the origin a second query: two builds at once would both be right."""
        options = ["EX", str(seconds), "XX" if renewing else "NX"]
        return bool(await self._ask("SET", self.key(b":building"), 1, *options))

    async def release_lock(self) -> None:
        await self._ask("UNLINK", self.key(b":building"))

    async def say_followed(self, milliseconds: int) -> None:
        await self._ask("SET", self.key(b":followed"), 1, "PX", milliseconds)

    async def _ask(self, name: str, key: bytes, *arguments: bytes | str | int) -> object:
        return await ask(self._topology, key, command(name, key, *arguments))
