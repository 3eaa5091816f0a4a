"""Redis Cluster's hash slots."""

from binascii import crc_hqx
from functools import cache
from typing import Final

from mypy_extensions import i64

SLOT_COUNT: Final = 16384
NO_SLOT: Final = -1  # no key decides: any node will do
MANY_SLOTS: Final = -2
CROSSSLOT: Final = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n"
_crc: Final = crc_hqx  # compiled code finds a constant without a look-up


def slot_of(key: bytes) -> i64:
    if 123 in key:  # {
        start = key.index(b"{") + 1
        end = key.find(b"}", start)
        if end > start:
            key = key[start:end]
    checksum: i64 = _crc(key, 0)
    return checksum & (SLOT_COUNT - 1)


def common_slot(keys: list[bytes]) -> i64:
    slot: i64 = NO_SLOT
    for key in keys:
        other = slot_of(key)
        if slot != NO_SLOT and other != slot:
            return MANY_SLOTS
        slot = other
    return slot


@cache
def slot_tags() -> list[bytes]:
    """For each slot, a hash tag that falls in it. The same in every Forebay process."""
    tags: dict[int, bytes] = {}
    number = 0
    while len(tags) < SLOT_COUNT:
        tag = b"%d" % number
        tags.setdefault(crc_hqx(tag, 0) % SLOT_COUNT, tag)
        number += 1
    return [b"{%b}" % tags[slot] for slot in range(SLOT_COUNT)]
