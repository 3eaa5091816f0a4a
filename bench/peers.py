"""Runs Forebay, twemproxy, any other proxy and Redis alone in turns, and prints medians.

Needs Linux, and Debian's redis-server and nutcracker. When the load shares its cores with the
servers, the fair figure is requests per CPU-second of proxy plus Redis.
"""

import argparse
import csv
import random
import subprocess
from contextlib import ExitStack, closing
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from bench import targets
from bench.replay import Replay, prepare
from bench.targets import VALUE, Load, key
from support.servers import Cluster, Standalone

RULE = 'cache_prefix = ["key:"]'
MILLION = 1_000_000


class Workload(NamedTuple):
    name: str
    command: str
    keys: int
    pipeline: int
    config: str = ""
    connections: int = 50
    expiry: tuple = ()


WORKLOADS = [
    Workload("GET, 1,000 hot keys, rule, pipeline 16", "get", 1000, 16, RULE),
    Workload("GET, 1,000 hot keys, no rule, pipeline 16", "get", 1000, 16),
    Workload("GET, 1,000 hot keys, rule, no pipeline", "get", 1000, 1, RULE),
    Workload("GET, 1,000 hot keys, rule, one connection", "get", 1000, 1, RULE, 1),
    Workload("GET, a million keys, pipeline 16", "get", MILLION, 16),
    Workload("SET, a million keys, pipeline 16", "set", MILLION, 16),
    Workload("GET, a million keys, no pipeline", "get", MILLION, 1),
    Workload("SET, a million keys, no pipeline", "set", MILLION, 1),
    Workload("Zipf 1.2, 91% reads, rule, pipeline 16", "zipf", MILLION, 16, RULE),
    Workload("Zipf as above, SETs with a TTL", "zipf", MILLION, 16, RULE, expiry=("EX", 3600)),
]


def redis_benchmark(workload, requests, port):
    load = ["redis-benchmark", "-h", "127.0.0.1", "-p", port, "-c", workload.connections, "--csv"]
    load += ["-n", requests, "-P", workload.pipeline, "-r", workload.keys]
    load += ["-t", workload.command, "-d", len(VALUE)]
    report = subprocess.run(
        list(map(str, load)), capture_output=True, text=True, check=True, timeout=300
    )
    (row,) = csv.DictReader(report.stdout.splitlines())
    return Load(requests, *(float(row[c]) for c in ("rps", "p50_latency_ms", "p99_latency_ms")))


def zipf_pipelines(workload, count):
    """Reads and writes follow one distribution, so the hottest keys are written most, too."""
    chance = random.Random(1)
    weights = list(accumulate((rank + 1) ** -1.2 for rank in range(workload.keys)))
    for _ in range(count):
        ranks = chance.choices(range(workload.keys), cum_weights=weights, k=workload.pipeline)
        yield [
            ("GET", name) if chance.random() < 0.91 else ("SET", name, VALUE, *workload.expiry)
            for name in map(key, ranks)
        ]


def load_for(workload, requests, rounds, port, stack):
    if workload.command == "zipf":
        count = requests * (rounds + 1) // workload.pipeline  # so that the tail does not repeat
        pipelines = prepare(port, zipf_pipelines(workload, count))
        return stack.enter_context(closing(Replay(pipelines, seconds=requests / MILLION)))
    requests //= 1 if workload.pipeline > 1 else 8 if workload.connections > 1 else 32
    return partial(redis_benchmark, workload, requests)


def compare(workload, standalone, cluster, options):
    with ExitStack() as stack:
        keep = stack.enter_context
        rivals = {"twemproxy": keep(targets.twemproxy(standalone))}
        rivals |= targets.peers(options, standalone)
        for name, upstream in (("Forebay", standalone), ("Forebay on a Cluster", cluster)):
            if sum(each.client.dbsize() for each in upstream.servers) < workload.keys:
                with targets.forebay(upstream) as filler:
                    targets.fill(filler.port, workload.keys)
            rivals[name] = keep(targets.forebay(upstream, workload.config))
        rivals["Redis alone"] = targets.direct(standalone)
        load = load_for(workload, options.requests, options.rounds, standalone.server.port, stack)
        results = targets.take_turns(rivals, load, options.rounds)
        for place, (name, result) in enumerate(results.items()):
            ratio = result.per_cpu_second / results["twemproxy"].per_cpu_second
            proxy = rivals[name].proxy
            cost = result.proxy_microseconds
            own = f"{cost:.2f} | {targets.resident_mib(proxy):.0f}" if proxy else "|"
            print(
                f"| {'' if place else workload.name} | {name} | {result.per_cpu_second:,.0f} "
                f"| {ratio:.2f} | {result.per_second:,.0f} | {result.p50:.3f} | {result.p99:.3f} "
                f"| {own} |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=MILLION, help="a round, when pipelined")
    parser.add_argument("--only", default="", help="run the workloads whose names contain this")
    targets.add_peer_options(parser)
    options = parser.parse_args()
    targets.require("redis-benchmark", "nutcracker")
    print(
        "| Workload | Through | Per CPU-second | Ratio | Per second | p50 ms | p99 ms "
        "| Proxy's µs | Proxy's MiB |\n|---|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    with Standalone(port=options.redis_port) as standalone, Cluster() as cluster:
        for workload in WORKLOADS:
            if options.only in workload.name:
                compare(workload, standalone, cluster, options)


if __name__ == "__main__":
    main()
