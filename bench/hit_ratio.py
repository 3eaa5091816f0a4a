"""Compares the local cache's hit ratio on a trace with that of a plain LRU of as many entries.

Every key is in Redis, and one connection reads them in turn. Traces have no times, so `max_age`
is set out of the way. Exits with 1 if the cache is over two points behind, or a scan empties it.
"""

import argparse
import sys
from collections import OrderedDict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from bench.targets import VALUE, fill, key
from bench.trace import read_trace
from support.servers import Standalone
from support.sidecar import Sidecar
from support.wire import bulk

HOT_KEYS, COLD_KEYS = 1000, 200_000


def config(memory):
    return f'cache_prefix = ["key:"]\n[cache]\nmax_age = "1h"\nmax_memory = "{memory}"\n'


def lru_hits(numbers, size):
    cache, hits = OrderedDict(), 0
    for number in numbers:
        hits += cache.pop(number, False)
        cache[number] = True
        if len(cache) > size:
            cache.popitem(last=False)
    return hits


def local_hits(sidecar, numbers):
    wire, before, expected = sidecar.wire(), sidecar.hits(), bulk(VALUE)
    for number in numbers:
        assert wire.call(("GET", key(number))) == expected
    return sidecar.hits() - before


def compare(url, numbers, memory):
    with Sidecar(url, config(memory)) as sidecar:
        hits, entries = local_hits(sidecar, numbers), int(sidecar.metric("cache_entries"))
        size = entries if sidecar.metric("cache_evictions_total") else len(numbers)
    return entries, hits / len(numbers), lru_hits(numbers, size) / len(numbers)


def survivors(url):
    with Sidecar(url, config("1MiB")) as sidecar:
        local_hits(sidecar, [*range(HOT_KEYS)] * 20)
        local_hits(sidecar, range(HOT_KEYS, HOT_KEYS + COLD_KEYS))
        return local_hits(sidecar, range(HOT_KEYS)) / HOT_KEYS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--reads", type=int, help="take only the start of the trace")
    parser.add_argument("--memory", nargs="+", default=["512KiB", "2MiB", "8MiB", "64MiB"])
    options = parser.parse_args()
    dense = {}
    numbers = [dense.setdefault(n, len(dense)) for n in read_trace(options.trace)[: options.reads]]
    print("| `max_memory` | Entries | Forebay | LRU |\n|---|--:|--:|--:|")
    with Standalone() as upstream, ProcessPoolExecutor(4) as pool:
        fill(upstream.server.port, max(len(dense), HOT_KEYS + COLD_KEYS))
        scan = pool.submit(survivors, upstream.url)
        results = list(pool.map(partial(compare, upstream.url, numbers), options.memory))
        for memory, (entries, ours, plain) in zip(options.memory, results, strict=True):
            print(f"| {memory} | {entries:,} | {ours:.1%} | {plain:.1%} |")
        print(f"\n{scan.result():.1%} of the hot keys outlived a scan")
    sys.exit(scan.result() < 0.9 or any(ours < plain - 0.02 for _, ours, plain in results))


if __name__ == "__main__":
    main()
