"""Times each feature on small and large inputs, through Forebay and any peer that has it too.

Prints microseconds of CPU for each command, in the proxy plus Redis.
"""

import argparse
import random
import ssl
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import trustme

from bench import targets
from bench.replay import Replay, prepare
from bench.targets import VALUE, key
from forebay.cli.options import allow_many_sockets
from support.servers import Cluster, Standalone
from support.wire import Wire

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


def cold():
    return key(_chance.randrange(KEYS))


def get():
    return [("GET", cold())]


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


def many_keys(count, sharded):
    shape = {"pipeline": 1, "pipelines": 400_000 // count, "sharded": sharded}
    shape["connections"] = 50 if count < 1000 else 4
    where = f"{count:,} keys{', three nodes' * sharded}"
    yield Case(f"MGET, {where}", lambda: [("MGET", *(cold() for _ in range(count)))], **shape)
    if count == 100:
        pairs = lambda: [("MSET", *(w for _ in range(count) for w in (cold(), VALUE)))]  # noqa: E731
        yield Case(f"MSET, {where}", pairs, **shape)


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
    *(rules(count) for count in (1, 1000)),
    *(Case(f"GET, connections: {n:,}", get, pipeline=1, connections=n) for n in (1, 500, 5000)),
    Case("GET, RESP3", get, protocol=3, has_peers=False),
    Case("GET, TLS to the client", get, tls=True, has_peers=False),
    Case("MULTI with 2 SETs", transaction(2), **ALONE),
    Case("MULTI with 1,000 SETs", transaction(1000), pipelines=100, connections=4, **ALONE),
    Case("RPUSH and BLPOP", pop, **ALONE),
]


def run_all(port, commands):
    with closing(Wire(port)) as wire:
        batch, size = [], 0
        for command in commands:
            batch.append(command)
            size += len(command[-1]) + 1000
            if size > 1_000_000:
                wire.pipeline(*batch)
                batch, size = [], 0
        wire.pipeline(*batch)


def tls_settings(stack):
    """Returns Forebay's configuration, and a client's context."""
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(file)
    return f'[tls]\ncert_file = "{file}"\nkey_file = "{file}"\n', context


def measure(case, standalone, shards, cluster, options):
    server = standalone.server
    with ExitStack() as stack:
        keep = stack.enter_context
        config, context = tls_settings(stack) if case.tls else (case.config, None)
        forebay = keep(targets.forebay(cluster if case.sharded else standalone, config))
        rivals = {"Forebay": forebay}
        if case.has_peers:
            rivals["twemproxy"] = keep(targets.twemproxy(shards if case.sharded else standalone))
        if not case.sharded:
            rivals["Redis alone"] = targets.direct(standalone)
            rivals |= targets.peers(options, standalone) if case.has_peers else {}
        run_all(server.port, case.setup())
        requests = (
            [command for _ in range(case.pipeline) for command in case.commands()]
            for _ in range(case.pipelines)
        )
        pipelines = prepare(server.port, requests, case.protocol)
        tls, results = {forebay.port: context}, {}
        # Thousands of connections to each at once would pass the usual limit on open files.
        for names in [[name] for name in rivals] if case.connections > 1000 else [rivals]:
            with closing(Replay(pipelines, case.connections, 0.5, case.protocol, tls)) as load:
                results |= targets.take_turns({n: rivals[n] for n in names}, load, options.rounds)
    server.run(
        "EVAL", "for _, k in ipairs(redis.call('KEYS', 'v:*')) do redis.call('DEL', k) end", 0
    )
    return {name: 1e6 / result.per_cpu_second for name, result in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names contain one")
    targets.add_peer_options(parser)
    options = parser.parse_args()
    targets.require("nutcracker")
    allow_many_sockets()
    with ExitStack() as stack:
        keep = stack.enter_context
        standalone, cluster = keep(Standalone(port=options.redis_port)), keep(Cluster())
        shards = SimpleNamespace(servers=[keep(Standalone()).server for _ in range(3)])
        targets.fill(standalone.server.port, KEYS)
        for proxy in (targets.forebay(cluster), targets.twemproxy(shards)):
            with proxy as target:
                targets.fill(target.port, KEYS)
        names = ["Forebay", "twemproxy", *targets.peers(options, standalone), "Redis alone"]
        print(f"| Case | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
        for case in CASES:
            if any(text in case.name for text in options.only):
                costs = measure(case, standalone, shards, cluster, options)
                cells = (f"{costs[name]:,.2f}" if name in costs else "" for name in names)
                print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
