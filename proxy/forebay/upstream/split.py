"""Spreads a multi-key command over the slots of a Cluster, and puts the replies together."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from forebay.commands.slots import slot_of
from forebay.commands.spec import Spec
from forebay.resp.encoding import OK, array, integer, pack
from forebay.resp.replies import elements, integer_of, is_error
from forebay.upstream.lane import Lane
from forebay.upstream.request import Request

_END: Final = -1


@final
class SlotGroups:
    """The places of each slot's keys, chained in order. Most slots have one, so none has a list."""

    def __init__(self, keys: list[bytes]) -> None:
        self.first: dict[int, int] = {}  # by slot
        self.next = vec[i64]([_END] * len(keys))  # by place
        for place in range(len(keys) - 1, -1, -1):
            slot = int(slot_of(keys[place]))
            self.next[place] = self.first.get(slot, _END)
            self.first[slot] = place


@final
class Split:
    """Settles `whole`, which is never sent itself, once every part has its reply."""

    def __init__(
        self, lane: Lane, whole: Request, spec: Spec, arguments: list[bytes], groups: SlotGroups
    ) -> None:
        self._lane = lane
        self._whole = whole
        self._step: i64 = spec.split_step
        self._arguments = arguments
        self._groups = groups
        self._values = [b""] * (len(arguments) - 1 if spec.name == b"mget" else 0)
        self._total = 0
        self._error = b""
        self._open: i64 = 1  # until all are sent, since a part can fail at once

    def start(self) -> None:
        for slot, place in self._groups.first.items():
            self._send(slot, place)
        self._close_one()

    def _send(self, slot: i64, first: i64) -> None:
        words, place = [self._arguments[0]], first
        while place != _END:
            words.append(self._arguments[1 + place * self._step])
            if self._step == 2:
                words.append(self._arguments[2 + place * 2])
            place = self._groups.next[place]
        part = _Part(pack(words), self, first)
        part.slot = slot
        part.writes = self._whole.writes
        part.repeatable = self._whole.repeatable
        part.patient = False
        if self._groups.next[first] != _END:
            self._lane.guard(slot, part.writes)
        self._open += 1
        self._lane.send(part)

    def collect(self, part: "_Part", reply: bytes) -> None:
        self._whole.detoured = self._whole.detoured or part.detoured
        place, following = part.place, self._groups.next
        if following[place] != _END and reply.startswith(b"-TRYAGAIN"):
            # The keys are on two nodes for now. The whole was never atomic, so go key by key.
            self._whole.detoured = True
            while place != _END:
                alone, place = place, following[place]
                following[alone] = _END
                self._send(part.slot, alone)
        elif is_error(reply):
            self._error = self._error or reply
        elif self._values:
            for value in elements(reply):
                self._values[place] = value
                place = following[place]
        elif reply != OK:
            self._total += integer_of(reply)
        self._close_one()

    def _close_one(self) -> None:
        self._open -= 1
        if self._open == 0:
            self._whole.settle(self._error or self._merged())

    def _merged(self) -> bytes:
        if self._values:
            return array(self._values)
        return OK if self._step == 2 else integer(self._total)


@final
@mypyc_attr(acyclic=True)
class _Part(Request):
    def __init__(self, frame: bytes, split: Split, place: i64) -> None:
        super().__init__(frame)
        self.split = split
        self.place = place

    def settle(self, reply: bytes) -> None:
        self.split.collect(self, reply)
