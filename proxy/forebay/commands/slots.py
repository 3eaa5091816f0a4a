"""Redis Cluster's hash slots."""

from binascii import crc_hqx
from typing import Final

from librt.vecs import vec
from mypy_extensions import i32, i64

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


def slot_tag(slot: i64) -> bytes:
    """A hash tag that falls in the slot, the same in every Forebay process. Empty for no slot."""
    return b"" if slot < 0 else b"{%d}" % _TAG_NUMBERS[slot]


def _smallest_number_in_each_slot() -> vec[i32]:
    numbers = vec[i32]([-1] * SLOT_COUNT)
    missing, number = SLOT_COUNT, 0
    while missing:
        slot = slot_of(b"%d" % number)
        if numbers[slot] < 0:
            numbers[slot] = number
            missing -= 1
        number += 1
    return numbers


_TAG_NUMBERS: Final = _smallest_number_in_each_slot()
