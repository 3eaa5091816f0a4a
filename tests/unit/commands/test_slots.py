import random

from redis.crc import key_slot

from forebay.commands.slots import slot_of, slot_tag
from forebay.rebuild.companions import companion_of

DICE = random.Random(1)
KEYS = [bytes(DICE.choices(b"ab{}\xff", k=DICE.randrange(7))) for _ in range(3000)]


def test_slots_agree_with_redis_py():
    assert [slot_of(key) for key in KEYS] == [key_slot(key) for key in KEYS]


def test_every_slot_has_a_tag():
    assert [key_slot(slot_tag(slot)) for slot in range(16384)] == list(range(16384))


def test_a_companion_ends_in_its_key_and_shares_its_slot():
    for key in KEYS:
        companion = companion_of(key, slot_of(key))
        assert companion.startswith(b"forebay:")
        assert companion.endswith(key)
        assert key_slot(companion) == key_slot(key)
