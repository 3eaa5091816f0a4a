"""Measures start-up, idle cost, the memory of a full cache, and pauses while it is full."""

import argparse
import re
import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from bench import targets
from bench.replay import Replay, prepare
from bench.targets import key
from support import eventually
from support.servers import Cluster, Standalone
from support.sidecar import Sidecar

RULE = '[[rule]]\nprefix = "key:"\n'
LASTING = '[cache]\nmax_age = "1h"\n' + RULE
MAX_MEMORY = 64 * 2**20
WATCHED = [sys.executable, str(Path(__file__).with_name("stopwatch.py"))]


def show(what, figure):
    print(f"| {what} | {figure} |", flush=True)


def start_up(upstream):
    def once():
        began = time.monotonic()
        with Sidecar(upstream.url, RULE) as sidecar:
            assert sidecar.wire().call("PING") == b"+PONG\r\n"
            return time.monotonic() - began

    show(
        "From start to the first reply, median of five", f"{median(once() for _ in range(5)):.2f} s"
    )


def idle(upstream):
    with Sidecar(upstream.url, RULE) as sidecar:
        client = sidecar.client()
        for number in range(10):
            client.set(key(number), "x")
            sidecar.warm(client, "GET", key(number))
        before = targets.cpu_seconds(sidecar.process.pid)
        time.sleep(10)
        share = (targets.cpu_seconds(sidecar.process.pid) - before) / 10
        figure = f"{sidecar.memory() / 2**20:.1f} MiB, {share:.2%} of a core"
        show(f"Idle, with heartbeats; {type(upstream).__name__}", figure)


def fill_cache(sidecar, upstream, size):
    """Reads three times as many keys as fit, each until it is cached."""
    count = 3 * MAX_MEMORY // (size + 400)
    upstream.server.run("FLUSHALL")
    upstream.server.run("DEBUG", "POPULATE", count, "key", size)
    wire, step = sidecar.wire(), max(1, 100_000 // (size + 400))
    for start in range(0, count, step):
        for _ in range(4):
            wire.pipeline(
                *(f"GET key:{number}" for number in range(start, min(start + step, count)))
            )
    assert sidecar.metric("cache_bytes") > 0.9 * MAX_MEMORY
    return count


def full_cache(upstream, size):
    with Sidecar(upstream.url, LASTING) as sidecar:
        sidecar.wire().call("PING")
        before = sidecar.memory()
        fill_cache(sidecar, upstream, size)
        grown = (sidecar.memory() - before) / MAX_MEMORY
        show(f"Growth with a full cache of {size:,}-byte values", f"{grown:.0%} of `max_memory`")


def longest_pause(sidecar):
    def reports():
        return re.findall(r"longest pause (.*)", sidecar.log())

    before = len(reports())
    sidecar.process.send_signal(signal.SIGUSR1)
    return eventually(lambda: reports()[before:])[-1]


def pauses(upstream, filter_keys, folder):
    with Sidecar(upstream.url, LASTING, program=WATCHED) as sidecar:
        count = fill_cache(sidecar, upstream, 10)
        reads = ([("GET", f"key:{n + m}") for m in range(16)] for n in range(0, count - 16, 16))
        load = Replay(prepare(upstream.server.port, reads), connections=10, seconds=5)
        longest_pause(sidecar)
        with closing(load):
            load(sidecar.port)
        show("Longest pause with a full cache: under load", longest_pause(sidecar))
        for _ in range(20):
            sidecar.http("/metrics")
            sidecar.http("/status")
        show("In scrapes", longest_pause(sidecar))

        upstream.server.run("DEBUG", "POPULATE", filter_keys, "other", 1)
        identifiers = Path(folder, "ids")
        identifiers.write_text("".join(f"{number}\n" for number in range(filter_keys)))
        known = f'[rule.known]\nfile = "{identifiers}"\nnew_ids = "announced"\n'
        for name, settings, counter in (
            ("keyspace", "bloom = true\n", "bloom_rejections_total"),
            ("known-ID", f'null_value = "none"\n{known}', "unknown_ids_total"),
        ):
            sidecar.reconfigure(f'{LASTING}[[rule]]\nprefix = "other:"\n{settings}')
            show(f"In the reload that adds a {name} filter", longest_pause(sidecar))
            began, wire = time.monotonic(), sidecar.wire()
            while not sidecar.metric(counter):
                assert time.monotonic() < began + 900
                wire.call(f"GET other:absent{time.monotonic()}")
                time.sleep(0.1)
            seconds = time.monotonic() - began
            show(f"In building it: {filter_keys:,} keys in {seconds:.1f} s", longest_pause(sidecar))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter-keys", type=int, default=10_000_000)
    options = parser.parse_args()
    print("| What | Figure |\n|---|--:|")
    with Cluster() as cluster:
        idle(cluster)
    with Standalone() as upstream, tempfile.TemporaryDirectory() as folder:
        idle(upstream)
        start_up(upstream)
        for size in (10, 256, 4000, 100_000):
            full_cache(upstream, size)
        pauses(upstream, options.filter_keys, folder)


if __name__ == "__main__":
    main()
