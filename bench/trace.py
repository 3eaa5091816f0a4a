"""Replays a trace of keys as cache-aside traffic through redis-py, with and without Forebay.

    python -m bench.trace TRACE [--threads N]

TRACE is an xz stream of big-endian 32-bit keys, the format of the cache2k benchmark's traces.
Exits with 1 if a value is wrong, or if Redis does not run fewer commands under a rule.
"""

import argparse
import lzma
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import redis

from support.servers import Cluster, Standalone
from support.sidecar import Sidecar

SETUPS = {"direct": None, "no rule": (), "rule": ("--cache-prefix", "page:")}


def read_trace(path):
    return [number for (number,) in struct.iter_unpack(">i", lzma.decompress(path.read_bytes()))]


def origin(number):
    return (b"page %d " % number).ljust(256, b".")


def replay(client, numbers):
    """Returns how many values were wrong, and how many queries reached the origin."""
    wrong = queries = 0
    for number in numbers:
        value = client.get(f"page:{number}")
        if value is None:
            queries += 1
            client.set(f"page:{number}", origin(number), ex=600)
        else:
            wrong += value != origin(number)
    return wrong, queries


def measure(upstream, flags, numbers, threads):
    upstream.reset()
    with ExitStack() as stack:
        if flags is None:
            sidecar, kind = None, redis.RedisCluster if upstream.clustered else redis.Redis
            client = stack.enter_context(kind.from_url(upstream.url))
        else:
            sidecar = stack.enter_context(Sidecar(upstream.url, "", *flags))
            client = sidecar.client()
        began = time.monotonic()
        with ThreadPoolExecutor(threads) as pool:
            shares = (numbers[place::threads] for place in range(threads))
            wrong, queries = map(sum, zip(*pool.map(partial(replay, client), shares), strict=True))
        seconds = time.monotonic() - began
        local = sidecar.hits() / len(numbers) if sidecar else 0
        return wrong, queries, local, upstream.commands(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    numbers = read_trace(options.trace)
    print(f"{len(numbers):,} reads of {len(set(numbers)):,} keys, {options.threads} at a time\n")
    print("| Upstream | Through | Wrong | Origin queries | Local | Redis commands | Seconds |")
    print("|---|---|--:|--:|--:|--:|--:|")
    passed = True
    for kind in (Standalone, Cluster):
        commands = {}
        with kind() as upstream:
            for name, flags in SETUPS.items():
                wrong, queries, local, commands[name], seconds = measure(
                    upstream, flags, numbers, options.threads
                )
                passed &= wrong == 0
                print(
                    f"| {kind.__name__} | {name} | {wrong} | {queries:,} | {local:.1%} "
                    f"| {commands[name]:,} | {seconds:.1f} |"
                )
        passed &= commands["rule"] < commands["direct"]
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
