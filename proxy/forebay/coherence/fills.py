"""Reads a key on the tracking link, with its TTL, and keeps the reply if no write came between."""

import random
from time import monotonic
from typing import Final, final

from forebay.cache.store import SOON_SECONDS, Entry
from forebay.coherence.fences import Errand
from forebay.coherence.tracker import Tracker
from forebay.resp.encoding import NIL2, array, decode, pack
from forebay.resp.replies import ARRAY, MAP, elements, integer_of, is_error, is_nil
from forebay.resp.requests import arguments
from forebay.upstream.link import MAX_SHARED_COMMAND_BYTES
from forebay.upstream.redirects import is_outage

_AGE_SPREAD: Final = 0.1


@final
class Fill(Errand):
    def __init__(self, tracker: Tracker, entry: Entry, fields_can_expire: bool) -> None:
        read = entry.command or pack([b"GET", entry.key])
        super().__init__(read + pack([b"PTTL", entry.key]), entry.key)
        self.more_replies = 1
        self._tracker = tracker
        self._entry = entry
        self._version = entry.version
        self._era = tracker.era
        self._checks_fields = fields_can_expire and bool(entry.command)
        # Set while a second command asks whether any field that came back has a TTL.
        self._value = b""
        self._ttl = 0
        self._read_at = 0.0

    def start(self) -> None:
        entry, tracker = self._entry, self._tracker
        entry.filler = tracker
        if entry.command:
            entry.shelf.enlist(entry)
        tracker.open_fills += 1
        tracker.used_at = monotonic()
        tracker.fences.send_errand(self)

    def settle(self, reply: bytes) -> None:
        tracker, entry = self._tracker, self._entry
        earlier, fence, sent_at = self.earlier, self.fence, self.sent_at
        self.earlier = self.fence = None
        tracker.open_fills -= 1
        if entry.version == self._version and entry.filler is tracker:
            entry.filler = None
            if not tracker.lost and self._era == tracker.era and not is_outage(reply):
                if earlier:
                    self._take_value(earlier[0], reply)
                else:
                    self._take_field_ttls(reply)
        if fence is not None:
            tracker.fences.answered(fence, reply, sent_at)

    def _take_value(self, value: bytes, ttl_reply: bytes) -> None:
        if is_error(value) or is_error(ttl_reply):
            self._entry.penalize()
            self._tracker.store.put(self._entry, None)
            return
        if len(value) > self._tracker.store.max_entry_bytes:
            self._give_up()
            return
        self._tracker.fences.errand_succeeded(self)
        self._read_at = self.sent_at
        self._value, self._ttl = value, integer_of(ttl_reply)
        if not self._entry.command:
            if is_nil(value) == (self._ttl == -2):  # or else it changed between the two commands
                self._keep()
            return
        fields = _fields_found(self._entry.command, value)
        if not fields or (self._ttl != -2 and not self._checks_fields):
            self._keep()
        elif self._ttl != -2:
            self._ask_field_ttls(fields)

    def _ask_field_ttls(self, fields: list[bytes]) -> None:
        self.frame = pack([b"HPTTL", self._entry.key, b"FIELDS", b"%d" % len(fields), *fields])
        self.more_replies = 0
        if len(self.frame) > MAX_SHARED_COMMAND_BYTES:
            self._give_up()
        else:
            self.start()

    def _take_field_ttls(self, reply: bytes) -> None:
        if is_error(reply) or is_nil(reply) or set(decode(reply)) != {-1}:
            self._give_up()  # Redis announces a field's expiry late
        else:
            self._keep()

    def _give_up(self) -> None:
        self._entry.give_up()
        self._tracker.store.put(self._entry, None)

    def _keep(self) -> None:
        tracker, entry, ttl = self._tracker, self._entry, self._ttl
        # The spread keeps a fleet from refilling in step.
        lifetime = tracker.max_age * (1 - _AGE_SPREAD * random.random())
        if ttl >= 0:
            lifetime = min(lifetime, (ttl - 1) / 1000)  # Redis announces expiry late
        entry.deadline = self._read_at + lifetime
        entry.fenced_at = entry.read_at = self._read_at
        entry.absent = ttl == -2
        entry.expires = ttl >= 0
        entry.expires_soon = 0 <= ttl < SOON_SECONDS * 1000
        entry.source = tracker
        entry.era = tracker.era
        tracker.store.put(entry, _in_resp2(self._value) if entry.protocol == 2 else self._value)


def _fields_found(hash_read: bytes, reply: bytes) -> list[bytes]:
    if reply[0] == MAP:
        return list(decode(reply))
    values = elements(reply) if reply[0] == ARRAY else [reply]
    asked = arguments(hash_read)[2:]
    return [field for field, value in zip(asked, values, strict=True) if not is_nil(value)]


def _in_resp2(reply: bytes) -> bytes:
    if reply[0] in (MAP, ARRAY):
        return array([_in_resp2(element) for element in elements(reply)])
    return NIL2 if is_nil(reply) else reply
