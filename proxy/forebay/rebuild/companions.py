"""The companion of a key: a hash in the same slot that holds its lease and its grace copy.

The client's write is sent untouched, and a command on the companion follows it; the client gets
its reply when both are done. The copy is read only while the key is missing, so nobody can tell
this from one atomic step, and upstream's refusal of the second cannot fail the first.
"""

import logging
from importlib.resources import files
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from forebay.cache.rules import Rule
from forebay.commands.slots import slot_tag
from forebay.resp.encoding import command, pack
from forebay.resp.replies import is_error
from forebay.upstream.lane import Lane
from forebay.upstream.request import Request

log = logging.getLogger(__name__)

COMPANION_PREFIX: Final = b"forebay:rebuild:"


def read_script(package: str, name: str) -> bytes:
    # Sent whole each time: a NOSCRIPT retry would let the client's next commands pass it.
    lines = files(package).joinpath(name).read_bytes().splitlines()
    return b"\n".join([line.strip() for line in lines if not line.lstrip().startswith(b"--")])


_COPY: Final = read_script("forebay.rebuild", "copy.lua")
_CLAIM: Final = read_script("forebay.rebuild", "claim.lua")
_RELEASE: Final = read_script("forebay.rebuild", "release.lua")


def companion_of(key: bytes, slot: i64) -> bytes:
    return COMPANION_PREFIX + slot_tag(slot) + key


def claim_frame(
    key: bytes, slot: i64, rule: Rule, token: bytes, lease: float, retries: bool, tells_holder: bool
) -> bytes:
    terms = _milliseconds(lease), _milliseconds(rule.grace), int(retries), int(tells_holder)
    return command(b"EVAL", _CLAIM, 2, key, companion_of(key, slot), token, *terms)


def release_frame(key: bytes, slot: i64, token: bytes) -> bytes:
    return command(b"EVAL", _RELEASE, 1, companion_of(key, slot), token)


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


@mypyc_attr(acyclic=True)
class Upkeep(Request):
    """A write that is answered only after the commands on its companions."""

    def __init__(self, frame: bytes) -> None:
        super().__init__(frame)
        self.steps_open: i64 = 1  # the write itself

    def step_done(self) -> None:
        raise NotImplementedError


@final
class Companions:
    def __init__(self) -> None:
        self.refusals = 0

    def copy(self, lane: Lane, key: bytes, slot: i64, rule: Rule, after: Upkeep | None) -> None:
        """Copies the key as it is now: after a write, or else because it turned hot."""
        companion = companion_of(key, slot)
        written = 0 if after is None else 1
        frame = command(b"EVAL", _COPY, 2, key, companion, _milliseconds(rule.grace), written)
        step = _Step(frame, self, lane, slot, after)
        step.patient = False
        step.rule = rule
        step.key = key
        lane.send(step)

    def remove(self, lane: Lane, keys: list[bytes], slot: i64, after: Upkeep) -> None:
        frame = pack([b"UNLINK"] + [companion_of(key, slot) for key in keys])
        lane.send(_Step(frame, self, lane, slot, after))

    def refused(self, error: bytes) -> None:
        if error.startswith((b"-TRYAGAIN", b"-ERR forebay:", b"-WRONGTYPE")):
            return  # about the moment or the key, not about what Forebay may do
        if not self.refusals:
            log.warning(
                "upstream refuses Forebay's own keys, so grace copies are missing and leases "
                "hold only within this sidecar: %r",
                error.partition(b" ")[0][1:].decode(errors="replace"),
            )
        self.refusals += 1


@final
@mypyc_attr(acyclic=True)
class _Step(Request):
    def __init__(
        self, frame: bytes, companions: Companions, lane: Lane, slot: i64, after: Upkeep | None
    ) -> None:
        super().__init__(frame)
        self.slot = slot
        self.writes = self.repeatable = True
        self.companions = companions
        self.lane = lane
        self.after = after
        self.rule: Rule | None = None  # set on a copy
        self.key = b""
        if after is not None:
            after.steps_open += 1

    def settle(self, reply: bytes) -> None:
        after, rule = self.after, self.rule
        if is_error(reply):
            self.companions.refused(reply)
        if after is None:
            return
        if rule is not None:
            if is_error(reply):
                self.companions.remove(self.lane, [self.key], self.slot, after)
            elif reply == b":1\r\n":
                rule.counters.copied += 1
        after.step_done()
