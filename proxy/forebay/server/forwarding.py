"""Sends a command upstream, to the node or nodes of its keys."""

from typing import final

from mypy_extensions import i64

from forebay.commands.slots import CROSSSLOT, MANY_SLOTS, NO_SLOT, common_slot, slot_of
from forebay.commands.spec import READS, WRITES, Spec
from forebay.resp.requests import arguments
from forebay.server.client import Client
from forebay.server.writes import Write, WritePath
from forebay.upstream.request import Request
from forebay.upstream.split import SlotGroups, Split


@final
class Forwarder:
    def __init__(self, writes: WritePath) -> None:
        self.writes = writes

    def forward(self, client: Client, spec: Spec, frame: bytes, first: bytes) -> bool:
        """Returns False if the command has to wait for the client's earlier ones."""
        slot: i64 = NO_SLOT
        several_keys = False
        words: list[bytes] | None = None
        if client.topology.clustered:
            if spec.keyed_by_first:
                slot = slot_of(first)
            elif spec.ranges:
                words = arguments(frame)
                keys = spec.keys(words)
                slot = common_slot(keys)
                several_keys = len(keys) > 1
                if slot == MANY_SLOTS:
                    return self._forward_in_parts(client, spec, frame, words, keys)
        lane, writes = client.lane, spec.effect >= WRITES
        if not lane.is_clear(slot, writes):
            return False
        request = self._prepare(client, spec, frame, first, words)
        request.slot = slot
        request.runs_script = spec.runs_script
        if several_keys:
            lane.guard(slot, writes)
        lane.send(request)
        if isinstance(request, Write):
            request.follow()
        return True

    def _forward_in_parts(
        self, client: Client, spec: Spec, frame: bytes, words: list[bytes], keys: list[bytes]
    ) -> bool:
        if not spec.split_step:
            client.answer(CROSSSLOT)
            return True
        if (len(words) - 1) % spec.split_step:
            client.answer(b"-ERR wrong number of arguments for '%b' command\r\n" % spec.name)
            return True
        groups = SlotGroups(keys)
        for slot in groups.first:
            if not client.lane.is_clear(slot, spec.effect >= WRITES):
                return False
        request = self._prepare(client, spec, frame, words[1], words)
        Split(client.lane, request, spec, words, groups).start()
        if isinstance(request, Write):
            request.follow()
        return True

    def _prepare(
        self, client: Client, spec: Spec, frame: bytes, first: bytes, words: list[bytes] | None
    ) -> Request:
        if spec.effect < WRITES:
            if spec.keyed_by_first:
                self.writes.rules.match(first).counters.others += 1
            request = Request(frame)
            request.repeatable = spec.effect == READS and client.lane.allowance == 0
            client.expect(request)
            return request
        write = Write(self.writes, client)
        write.is_one_command = True
        write.frame = write.include(spec, frame, first, words)
        write.launch()
        client.expect(write)
        return write
