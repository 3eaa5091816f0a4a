"""Runs Forebay, twemproxy and Redis alone in turns under redis-benchmark, and prints medians.

    python -m bench.peers [--rounds N] [--requests N] [--only TEXT]

Needs Linux, and Debian's redis-server and nutcracker. When the load shares its cores with the
servers, the fair figure is requests per CPU-second of proxy plus Redis.
"""

import argparse
import csv
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from support import eventually
from support.servers import Cluster, Standalone, free_port
from support.sidecar import Sidecar

VALUE_BYTES = 256


class Workload(NamedTuple):
    name: str
    keys: int
    pipeline: int
    rule: bool = False
    command: str = "get"


WORKLOADS = [
    Workload("GET, 1,000 hot keys, rule, pipeline 16", 1000, 16, rule=True),
    Workload("GET, 1,000 hot keys, no rule, pipeline 16", 1000, 16),
    Workload("GET, 1,000 hot keys, rule, no pipeline", 1000, 1, rule=True),
    Workload("GET, a million keys, pipeline 16", 1_000_000, 16),
    Workload("SET, a million keys, pipeline 16", 1_000_000, 16, command="set"),
    Workload("GET, a million keys, no pipeline", 1_000_000, 1),
]


class Target(NamedTuple):
    port: int
    processes: list[int]


class Result(NamedTuple):
    per_cpu_second: float
    per_second: float
    p50: float
    p99: float


def cpu_seconds(processes):
    ticks = 0
    for process in processes:
        fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def run(target, workload, requests):
    load = ["redis-benchmark", "-h", "127.0.0.1", "-p", target.port, "-c", 50, "--csv"]
    load += ["-n", requests, "-P", workload.pipeline, "-r", workload.keys]
    load += ["-t", workload.command, "-d", VALUE_BYTES]
    before = cpu_seconds(target.processes)
    report = subprocess.run(
        list(map(str, load)), capture_output=True, text=True, check=True, timeout=300
    )
    spent = cpu_seconds(target.processes) - before
    (row,) = csv.DictReader(report.stdout.splitlines())
    figures = (float(row[column]) for column in ("rps", "p50_latency_ms", "p99_latency_ms"))
    return Result(requests / spent, *figures)


@contextmanager
def twemproxy(server):
    port = free_port()
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as config:
        config.write(
            f"bench:\n  listen: 127.0.0.1:{port}\n  redis: true\n"
            f"  servers:\n   - 127.0.0.1:{server.port}:1\n"
        )
        config.flush()
        options = ["-c", config.name, "-a", "127.0.0.1", "-s", str(free_port())]
        with subprocess.Popen(["nutcracker", *options], stderr=subprocess.DEVNULL) as process:
            try:
                eventually(lambda: accepts(port))
                yield Target(port, [process.pid, server.process.pid])
            finally:
                process.terminate()


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fill(sidecar, keys):
    wire, value = sidecar.wire(), "x" * VALUE_BYTES
    for start in range(0, keys, 1000):
        wire.pipeline(*(("SET", f"key:{n:012}", value) for n in range(start, start + 1000)))


def compare(workload, standalone, cluster, options):
    flags = ["--cache-prefix", "key:"] if workload.rule else []
    requests = options.requests // (1 if workload.pipeline > 1 else 5)
    server = standalone.server
    with ExitStack() as stack:
        targets = {"twemproxy": stack.enter_context(twemproxy(server))}
        for name, upstream in (("Forebay", standalone), ("Forebay on a Cluster", cluster)):
            sidecar = stack.enter_context(Sidecar(upstream.url, "", *flags))
            if sum(each.client.dbsize() for each in upstream.servers) < workload.keys:
                fill(sidecar, workload.keys)
            processes = [each.process.pid for each in (sidecar, *upstream.servers)]
            targets[name] = Target(sidecar.port, processes)
        targets["Redis alone"] = Target(server.port, [server.process.pid])
        results = {name: [] for name in targets}
        for target in targets.values():
            run(target, workload, requests // 5)
        for _ in range(options.rounds):
            for name, target in targets.items():
                results[name].append(run(target, workload, requests))
    medians = {
        name: Result(*map(median, zip(*runs, strict=True))) for name, runs in results.items()
    }
    for place, (name, result) in enumerate(medians.items()):
        ratio = result.per_cpu_second / medians["twemproxy"].per_cpu_second
        print(
            f"| {'' if place else workload.name} | {name} | {result.per_cpu_second:,.0f} "
            f"| {ratio:.2f} | {result.per_second:,.0f} | {result.p50:.2f} | {result.p99:.2f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=2_000_000)
    parser.add_argument("--only", default="", help="run the workloads whose names contain this")
    options = parser.parse_args()
    if missing := [tool for tool in ("redis-benchmark", "nutcracker") if not shutil.which(tool)]:
        sys.exit(f"{' and '.join(missing)} not found: apt-get install redis-server nutcracker")
    print("| Workload | Through | Per CPU-second | Ratio | Per second | p50 ms | p99 ms |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with Standalone() as standalone, Cluster() as cluster:
        for workload in WORKLOADS:
            if options.only in workload.name:
                compare(workload, standalone, cluster, options)


if __name__ == "__main__":
    main()
