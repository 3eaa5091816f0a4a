import random

import pytest

from forebay.resp.buffer import ProtocolError
from forebay.resp.encoding import pack
from forebay.resp.requests import RequestReader, arguments, parse_integer


def read(chunks):
    reader, commands = RequestReader(), []
    for chunk in chunks:
        reader.feed(chunk)
        while reader.advance():
            words = arguments(reader.frame)
            assert reader.frame == pack(words)
            assert (reader.name, reader.first) == (*words, b"")[:2]
            assert reader.count == len(words)
            commands.append(words)
    return commands, reader.buffered()


def every_way(stream):
    whole = read([stream])
    assert read(stream[place : place + 1] for place in range(len(stream))) == whole
    assert read([stream + b"*1\r\n$4\r\nPI"])[0] == whole[0]
    return whole[0]


@pytest.mark.parametrize(
    ("stream", "commands"),
    [
        (b"*2\r\n$3\r\nGET\r\n$0\r\n\r\n", [[b"GET", b""]]),
        (b"*1\r\n$4\r\n\r\n\r\n\r\n*1\r\n$1\r\nx\r\n", [[b"\r\n\r\n"], [b"x"]]),
        (b"*0\r\n*-1\r\n*-7\r\n\r\n\n  \r\nPING\n", [[b"PING"]]),
        (b"*1\rX$4\rYPINGZZ", [[b"PING"]]),
        (b'set "a\\x20\\"b" \'c\\\'d\' e"f g" ""\r\n', [[b"set", b'a "b', b"c'd", b"ef g", b""]]),
    ],
)
def test_commands_are_framed_however_they_arrive(stream, commands):
    assert every_way(stream) == commands


@pytest.mark.parametrize("seed", range(20))
def test_random_commands_survive_random_splits(seed):
    dice = random.Random(seed)
    commands = [
        [dice.randbytes(dice.choice([0, 1, 9, 10, 300])) for _ in range(dice.randint(1, 12))]
        for _ in range(50)
    ]
    stream = b"".join(map(pack, commands))
    cuts = sorted(dice.sample(range(1, len(stream)), 200))
    chunks = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert read(chunks) == (commands, 0)


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (b"*+1\r\n", "invalid multibulk length"),
        (b"*-0\r\n", "invalid multibulk length"),
        (b"*2147483648\r\n", "invalid multibulk length"),
        (b"*1\r\n$01\r\n", "invalid bulk length"),
        (b"*1\r\n$99999999999999999999999\r\n", "invalid bulk length"),
        (b"*1\r\n+OK\r\n", "expected '\\$', got '\\+'"),
        (b'"open\n', "unbalanced quotes"),
        (b"GET 'a'b\n", "unbalanced quotes"),
    ],
)
def test_malformed_input_is_refused_however_it_arrives(stream, message):
    for chunks in ([stream], [bytes([byte]) for byte in stream]):
        with pytest.raises(ProtocolError, match=message):
            read(chunks)


def test_a_length_that_never_ends_is_refused():
    with pytest.raises(ProtocolError, match="too big bulk count string"):
        read([b"*1\r\n$" + b"1" * 65536])


def test_a_huge_declared_length_reserves_nothing():
    header = b"*2147483647\r\n$536870912\r\n"
    assert read([header]) == ([], len(header))


def test_integers_are_read_as_strictly_as_by_redis():
    assert [parse_integer(text) for text in (b"0", b"-5", b"%d" % -(2**63))] == [0, -5, -(2**63)]
    for text in (b"", b"+1", b"01", b"-0", b" 1", b"1\n", b"1_0", b"%d" % 2**63):
        assert parse_integer(text) is None
