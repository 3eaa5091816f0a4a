"""The loads of `bench.wide`."""

import random
from collections.abc import Callable
from typing import NamedTuple

from bench.targets import VALUE, key

KEYS = 300_000
SCRIPT = "return redis.call('STRLEN', KEYS[1])"
_chance = random.Random(2)


class Case(NamedTuple):
    name: str
    commands: Callable[[], list]  # what one request is made of
    setup: Callable[[], list] = list
    pipeline: int = 16
    connections: int = 50
    pipelines: int = 20_000
    config: str = ""
    protocol: int = 2
    tls: bool = False
    sharded: bool = False  # Forebay before a Cluster of three, twemproxy before three servers
    has_peers: bool = True
    warm_up: float = 0  # seconds


def cold():
    return key(_chance.randrange(KEYS))


def get():
    return [("GET", cold())]


def absent_get():
    return [("GET", key(KEYS + _chance.randrange(10**9)))]


def hot_get():
    return [("GET", key(_chance.randrange(1000)))]


def values(size, label):
    count, value = min(KEYS, 400_000_000 // size), b"x" * size
    shape = {"pipeline": 16 if size < 10_000 else 1, "connections": 50 if size < 10**6 else 4}

    def name():
        return b"v:%d" % _chance.randrange(count)

    def setup():
        return (("SET", b"v:%d" % number, value) for number in range(count))

    few = min(20_000, 50_000_000 // size // shape["pipeline"])
    yield Case(f"GET, {label}", lambda: [("GET", name())], setup, pipelines=few * 8, **shape)
    yield Case(f"SET, {label}", lambda: [("SET", name(), value)], pipelines=few, **shape)


def mset():
    return [("MSET", *(word for _ in range(100) for word in (cold(), VALUE)))]


def many_keys(count, sharded):
    shape = {"pipeline": 1, "pipelines": 400_000 // count, "sharded": sharded}
    shape["connections"] = 50 if count < 1000 else 4
    where = f"{count:,} keys{', three nodes' * sharded}"
    yield Case(f"MGET, {where}", lambda: [("MGET", *(cold() for _ in range(count)))], **shape)
    if count == 100:
        yield Case(f"MSET, {where}", mset, **shape)


def array(count):
    return Case(
        f"LRANGE, {count:,} elements",
        lambda: [("LRANGE", "v:list", 0, -1)],
        lambda: [("RPUSH", "v:list", *(b"element %d" % number for number in range(count)))],
        pipeline=1,
        connections=50 if count < 1000 else 4,
        pipelines=1,
    )


def rules(count):
    """The keys are under none of them, so each read is compared with all."""
    prefixes = [f"key:{number}".ljust(5 + number % 40, "x") + ":" for number in range(count)]
    return Case(f"GET, rules: {count:,}", get, config=f"cache_prefix = {prefixes}")


def hashes():
    fields = [word for number in range(10) for word in (b"field%d" % number, b"x" * 25)]
    return (("HSET", b"v:%d" % number, *fields) for number in range(100_000))


def transaction(count):
    return lambda: [("MULTI",), *(("SET", cold(), VALUE) for _ in range(count)), ("EXEC",)]


def pop():
    name = b"v:%d" % _chance.randrange(KEYS)
    return [("RPUSH", name, "job"), ("BLPOP", name, 1)]


RULE = 'cache_prefix = ["key:"]'
BLOOM = '[[rule]]\nprefix = "key:"\nbloom = true'
ALONE = {"pipeline": 1, "has_peers": False}
CASES = [
    *values(10, "10 bytes"),
    *values(4000, "4 kB"),
    *values(100_000, "100 kB"),
    *values(10_000_000, "10 MB"),
    *(case for count in (10, 100, 10_000) for case in many_keys(count, False)),
    *(case for count in (10, 100, 10_000) for case in many_keys(count, True)),
    Case(
        "MGET, 10 hot keys", lambda: [("MGET", *(hot_get()[0][1] for _ in range(10)))], pipeline=1
    ),
    array(100),
    array(100_000),
    Case("HGETALL, 10 fields", lambda: [("HGETALL", b"v:%d" % _chance.randrange(10**5))], hashes),
    Case("INCRBY", lambda: [("INCRBY", b"v:%d" % _chance.randrange(KEYS), 0)]),
    Case("EVAL", lambda: [("EVAL", SCRIPT, 1, cold())]),
    Case("PING", lambda: [("PING",)]),
    Case("GET, cold keys under a rule", get, config=RULE),
    Case("SET EX, under a rule", lambda: [("SET", cold(), VALUE, "EX", 3600)], config=RULE),
    Case("GET, absent keys, keyspace filter", absent_get, config=BLOOM, warm_up=8),
    *(rules(count) for count in (1, 1000)),
    *(Case(f"GET, connections: {n:,}", get, pipeline=1, connections=n) for n in (1, 500, 5000)),
    Case("GET, RESP3", get, protocol=3, has_peers=False),
    Case("GET, TLS to the client", get, tls=True, has_peers=False),
    Case("MULTI with 2 SETs", transaction(2), **ALONE),
    Case("MULTI with 1,000 SETs", transaction(1000), pipelines=100, connections=4, **ALONE),
    Case("RPUSH and BLPOP", pop, **ALONE),
]
