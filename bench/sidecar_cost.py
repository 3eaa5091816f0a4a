"""Measures what a few sidecars cost one Redis node, and scales that to a thousand."""

import argparse
import time
from contextlib import ExitStack

from bench import targets
from bench.targets import key
from support import eventually
from support.servers import Standalone
from support.sidecar import Sidecar

KEYS = 10_000
FLEET = 1000
SECONDS = 8


def sample(server):
    info = server.client.info("all")
    return {
        "connections": info["connected_clients"],
        "commands": info["total_commands_processed"],
        "cpu": targets.cpu_seconds(server.process.pid),
        "sent": info["total_net_output_bytes"],
        "buffers": info["mem_clients_normal"],
        "memory": info["used_memory"] - info["mem_clients_normal"],
    }


def change(server, work):
    before = sample(server)
    work()
    return {name: value - before[name] for name, value in sample(server).items()}


def cache(wires, numbers):
    for wire in wires:
        for start in range(0, len(numbers), 100):
            for _ in range(3):
                wire.pipeline(*(("GET", key(number)) for number in numbers[start : start + 100]))


def rewrite(server, sidecars):
    """One at a time, so that each invalidation is a write of its own to each sidecar."""
    for number in range(KEYS):
        server.client.set(key(number), targets.VALUE)
    for sidecar in sidecars:
        eventually(lambda sidecar=sidecar: sidecar.metric("invalidations_total") >= KEYS * 0.99)


def show(what, each, unit, fleet_unit=None, scale=1):
    total = f"{each * FLEET / scale:,.{0 if scale == 1 else 1}f} {fleet_unit or unit}"
    print(f"| {what} | {each:,.1f} {unit} | {total} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sidecars", type=int, default=20)
    count = parser.parse_args().sidecars
    print(f"| Cost | One sidecar | {FLEET:,} |\n|---|--:|--:|")
    with Standalone() as upstream, ExitStack() as stack:
        server, sidecars, wires = upstream.server, [], []
        targets.fill(server.port, KEYS)
        quiet = change(server, lambda: time.sleep(SECONDS))
        untracked = change(server, lambda: rewrite(server, []))

        def start():
            config = 'cache_prefix = ["key:"]\n[cache]\nmax_age = "10m"\n'
            sidecars.extend(
                stack.enter_context(Sidecar(upstream.url, config)) for _ in range(count)
            )
            wires.extend(sidecar.wire() for sidecar in sidecars)
            server.client.expire(key(0), 3600)
            for _ in range(20):
                cache(wires, [0])  # hot enough for a grace copy, which has a link too
            time.sleep(SECONDS)

        links = change(server, start)
        show("Connections", links["connections"] / count, "")
        show("Their buffers", links["buffers"] / count / 1024, "KiB", "MiB", 1024)
        beats = change(server, lambda: time.sleep(SECONDS))
        show("Heartbeats and probes", beats["commands"] / SECONDS / count, "a second")
        spent = (beats["cpu"] - quiet["cpu"]) / SECONDS / count
        show("Their CPU time", spent * 1e6, "µs a second", "% of a core", 1e4)
        tracking = change(server, lambda: cache(wires, range(KEYS)))
        each = tracking["memory"] / count / 1024
        show(f"Tracking the same {KEYS:,} keys", each, "KiB", "MiB", 1024)
        tracked = change(server, lambda: rewrite(server, sidecars))
        sent, spent = ((tracked[n] - untracked[n]) / count / KEYS for n in ("sent", "cpu"))
        show("One write of a cached key: traffic", sent, "bytes", "kB", 1000)
        show("Its CPU time", spent * 1e6, "µs", "ms", 1000)


if __name__ == "__main__":
    main()
