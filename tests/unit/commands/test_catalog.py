import pytest

from forebay.commands.catalog import build_table
from forebay.commands.spec import WRITES_ANY
from forebay.commands.table import INVALID


@pytest.fixture(scope="module")
def table(shared_standalone):
    return build_table(shared_standalone.server.run("COMMAND"))


def find(table, line):
    words = [word.strip(b"'") for word in line.encode().split()]
    return table.find(words[0], (*words, b"")[1], len(words)), words


@pytest.mark.parametrize(
    "line",
    [
        "gEt k",
        "MSET a 1 b 2",
        "BLPOP a b 0",
        "EVAL script 2 a b c",
        "ZUNIONSTORE d 2 a b WEIGHTS 1 2",
        "XREAD COUNT 1 streams a b 0 0",
        "XREADGROUP GROUP g c STREAMS a >",
        "GEORADIUS a 0 0 1 km STORE b",
        "SORT a LIMIT 0 1 store b",
        "OBJECT encoding k",
        "BLMPOP 0 2 a b LEFT",
        "BITOP AND d a b",
        "MIGRATE host 1 '' 0 5 KEYS a b",
        "MIGRATE host 1 k 0 5",
    ],
)
def test_keys_are_those_that_redis_names(table, shared_standalone, line):
    spec, words = find(table, line)
    assert spec.keys(words) == shared_standalone.server.run("COMMAND", "GETKEYS", *words)


def test_keys_that_are_only_read_are_not_written(table):
    spec, words = find(table, "SINTERSTORE d a b")
    assert spec.written_keys(words) == [b"d"]


@pytest.mark.parametrize("line", ["GET", "GET a b", "CLIENT NOSUCH", "CLIENT SETNAME"])
def test_what_redis_will_refuse_is_left_to_it(table, line):
    assert find(table, line)[0] is INVALID


def test_an_unknown_command_may_write_anything(table):
    assert find(table, "NEW.COMMAND k")[0].effect == WRITES_ANY
