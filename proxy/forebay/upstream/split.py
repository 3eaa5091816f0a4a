"""Spreads a multi-key command over the slots of a Cluster, and puts the replies together."""

from typing import final

from mypy_extensions import i64, mypyc_attr

from forebay.commands.spec import Spec
from forebay.resp.encoding import OK, array, integer, pack
from forebay.resp.replies import elements, integer_of, is_error
from forebay.upstream.lane import Lane
from forebay.upstream.request import Request


def group_by_slot(slots: list[int]) -> dict[int, list[int]]:
    """For each slot, the places of its keys."""
    groups: dict[int, list[int]] = {}
    for place, slot in enumerate(slots):
        group = groups.get(slot)
        if group is None:
            groups[slot] = [place]
        else:
            group.append(place)
    return groups


@final
class Split:
    """Settles `whole`, which is never sent itself, once every part has its reply."""

    def __init__(self, lane: Lane, whole: Request, spec: Spec, arguments: list[bytes]) -> None:
        self._lane = lane
        self._whole = whole
        self._spec = spec
        self._arguments = arguments
        self._values = [b""] * (len(arguments) - 1 if spec.name == b"mget" else 0)
        self._total = 0
        self._error = b""
        self._open: i64 = 0

    def start(self, groups: dict[int, list[int]]) -> None:
        self._open += len(groups)
        for slot, places in groups.items():
            self._send(slot, places)

    def _send(self, slot: int, places: list[int]) -> None:
        step = self._spec.split_step
        words = [self._arguments[0]]
        for place in places:
            words.append(self._arguments[1 + place * step])
            if step == 2:
                words.append(self._arguments[2 + place * step])
        part = _Part(pack(words), self, places)
        part.slot = slot
        part.writes = self._whole.writes
        part.repeatable = self._whole.repeatable
        part.patient = False
        if len(places) > 1:
            self._lane.guard(slot, part.writes)
        self._lane.send(part)

    def collect(self, part: "_Part", reply: bytes) -> None:
        self._whole.detoured = self._whole.detoured or part.detoured
        if len(part.places) > 1 and reply.startswith(b"-TRYAGAIN"):
            # The keys are on two nodes for now. The whole was never atomic, so go key by key.
            self._whole.detoured = True
            self._open += len(part.places)
            for place in part.places:
                self._send(part.slot, [place])
        elif is_error(reply):
            self._error = self._error or reply
        elif self._values:
            for place, value in zip(part.places, elements(reply), strict=True):
                self._values[place] = value
        elif reply != OK:
            self._total += integer_of(reply)
        self._open -= 1
        if self._open == 0:
            self._whole.settle(self._error or self._merged())

    def _merged(self) -> bytes:
        if self._values:
            return array(self._values)
        return OK if self._spec.split_step == 2 else integer(self._total)


@final
@mypyc_attr(acyclic=True)
class _Part(Request):
    def __init__(self, frame: bytes, split: Split, places: list[int]) -> None:
        super().__init__(frame)
        self.split = split
        self.places = places

    def settle(self, reply: bytes) -> None:
        self.split.collect(self, reply)
