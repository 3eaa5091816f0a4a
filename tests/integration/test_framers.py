"""Seeded damage to valid streams. `scripts/fuzz.py` makes the same checks guided by coverage."""

import random

import pytest

from support.fuzzing import Judge, check_replies, check_requests, in_pieces, read_replies
from support.wire import bulk, pack

PIECES = [*(bytes([byte]) for byte in b"*$-+019 \t\r\n\0\"'\\xa\xff\x0b"), b"\r\n", b"\\x41", b"99"]


def damage(stream, chance):
    for _ in range(chance.randrange(4)):
        place = chance.randrange(len(stream) + 1)
        piece = chance.choice([b"", *PIECES])
        stream = stream[:place] + piece + stream[place + chance.randrange(3) :]
    return stream


def word(chance):
    return b"".join(chance.choices(PIECES, k=chance.randrange(5)))


def request(chance):
    name = chance.choice([b"ECHO", b"nosuch"])
    words = [word(chance) for _ in range(chance.choice([1, 1, 3]))]
    if chance.random() < 0.6:
        return pack(name, *words)
    quote = chance.choice([b"", b'"', b"'"])
    return b" ".join([name, *(quote + each + quote for each in words)]) + b"\r\n"


def reply(chance, depth=0):
    kind = chance.choice("+-:$$=_,#(" + "**~%" * (depth < 3))
    if kind in "*~%":
        count = chance.randrange(4)
        inside = (reply(chance, depth + 1) for _ in range(count * (2 if kind == "%" else 1)))
        return b"%b%d\r\n%b" % (kind.encode(), count, b"".join(inside))
    if kind in "$=":
        value = b"txt:" + word(chance) * chance.choice([1] * 30 + [20_000])
        return kind.encode() + bulk(value)[1:]
    return kind.encode() + {"_": b"", "#": b"t"}.get(kind, b"12") + b"\r\n"


def test_requests_are_read_as_redis_reads_them(keep):
    judge, chance = keep(Judge()), random.Random(1)
    if not judge.is_redis:
        pytest.skip("Valkey is stricter about CRLF, and Forebay reads requests as Redis does")
    for _ in range(5000):
        check_requests(damage(b"".join(request(chance) for _ in range(3)), chance), judge)


def test_long_arguments_are_read_as_redis_reads_them(keep):
    judge, long = keep(Judge()), b"x\r\n" * 20_000
    for words in ([long], [b"k", long], [b"k", long, b"EX"], [b"k", long, long]):
        check_requests(pack(b"nosuch", *words) + pack(b"ECHO", b"next"), judge)


def test_replies_are_framed_whole_and_damage_does_no_harm():
    chance = random.Random(1)
    for _ in range(1500):
        replies = [reply(chance) for _ in range(3)]
        assert read_replies(in_pieces(b"".join(replies))) == replies
        check_replies(damage(b"".join(replies), chance))
