"""The checker is itself checked: against cases by hand, and against trying every order."""

import random
from itertools import permutations

import pytest

from support.history.checker import Read, Register, Write


def judge(writes, reads, bound=0.0, lossy_times=()):
    register = Register(bound)
    register.writes, register.reads = list(writes), list(reads)
    register.lossy_times = list(lossy_times)
    return list(register.violations())


OLD, NEW = Write(b"old", 0, 1), Write(b"new", 2, 3)


@pytest.mark.parametrize(
    ("writes", "reads", "options", "is_right"),
    [
        ([OLD, NEW], [Read(b"old", 2.5, 4)], {}, True),
        ([OLD, NEW], [Read(b"old", 3.5, 4)], {}, False),
        ([OLD, NEW], [Read(b"old", 3.5, 4)], {"bound": 0.6}, True),
        ([OLD, NEW], [Read(b"old", 3.5, 4)], {"bound": 0.4}, False),
        ([OLD, NEW], [Read(b"old", 3.5, 4, own_write=NEW)], {"bound": 9}, False),
        ([OLD], [Read(None, 3.5, 4, own_write=OLD)], {"bound": 9}, False),
        ([OLD, NEW], [Read(b"new", 2.1, 2.2), Read(b"old", 2.3, 2.4)], {}, False),
        ([OLD, NEW], [Read(b"new", 2, 4), Read(b"old", 2, 4, follows=b"new")], {}, False),
        ([OLD, NEW], [Read(b"old", 2, 4), Read(b"new", 2, 4, follows=b"old")], {}, True),
        ([OLD], [Read(b"other", 2, 3)], {}, False),
        ([OLD], [Read(None, 5, 6)], {}, False),
        ([OLD], [Read(None, 5, 6)], {"lossy_times": [(2, 3)]}, True),
        ([OLD], [Read(None, 5, 6), Read(b"old", 7, 8)], {"lossy_times": [(2, 9)]}, False),
        ([Write(b"v", 0, 1, ttl=5)], [Read(b"v", 5.5, 7), Read(None, 5.6, 8)], {}, True),
        ([Write(b"v", 0, 1, ttl=5)], [Read(None, 3, 4)], {}, False),
        ([Write(b"v", 0, 1, ttl=5)], [Read(b"v", 6.5, 7)], {"bound": 9}, False),
        ([OLD, Write(b"lost", 2)], [Read(b"old", 5, 6), Read(b"lost", 7, 8)], {}, True),
        ([OLD, Write(b"lost", 2)], [Read(b"lost", 5, 6), Read(b"old", 7, 8)], {}, False),
    ],
)
def test_known_histories(writes, reads, options, is_right):
    assert (not judge(writes, reads, **options)) == is_right


def is_a_run(order):
    value = None
    for place, operation in enumerate(order):
        if any(later.end < operation.start for later in order[place + 1 :]):
            return False
        if isinstance(operation, Write):
            value = operation.value
        elif operation.value != value:
            return False
    return True


def test_it_agrees_with_trying_every_order():
    chance, verdicts = random.Random(1), []

    def interval():
        start = chance.random()
        return start, start + chance.random() / 2

    for _ in range(600):
        values = [chance.choice([b"%d" % number] * 2 + [None]) for number in range(3)]
        writes = [Write(value, *interval()) for value in values]
        reads = [Read(chance.choice([*values, None]), *interval()) for _ in range(3)]
        verdicts.append(any(map(is_a_run, permutations(writes + reads))))
        assert (not judge(writes, reads)) == verdicts[-1]
    assert 100 < sum(verdicts) < 500
