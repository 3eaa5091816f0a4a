"""Abuses a sidecar with default limits whose address space is capped, while a bystander reads.

It exits with 1 if memory passes the bound, or the bystander gets an error.
"""

import resource
import statistics
import sys
import time
from multiprocessing import Event, Process, Queue

from support.abuse import ABUSES, MIB
from support.servers import Standalone
from support.sidecar import Sidecar
from support.wire import OK, Wire, bulk

BOUND = (64 + 256 + 100) * MIB


def stand_by(port, stop, results):
    wire, waits = Wire(port, 3), []
    while not stop.wait(0.002):
        began = time.perf_counter()
        assert wire.call("STRLEN bystander") == b":0\r\n"
        waits.append((time.perf_counter() - began) * 1000)
    results.put(waits)


def measure(work):
    config = 'timeout = "1m"\ncache_prefix = ["p:"]'
    with Standalone() as upstream, Sidecar(upstream.url, config) as sidecar:
        sidecar.wire().call("PING")
        idle, cap = sidecar.memory(), sidecar.memory("VmSize") + BOUND
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_AS, (cap, cap))
        stop, results = Event(), Queue()
        bystander = Process(target=stand_by, args=(sidecar.port, stop, results))
        bystander.start()
        try:
            remark = work(sidecar, upstream.server, 1) or ""
        finally:
            stop.set()
        waits, grown = results.get(timeout=30), sidecar.memory("VmHWM") - idle
        bystander.join()
    name, median = work.__name__.replace("_", " "), statistics.median(waits)
    print(f"| {name} | {grown / MIB:.0f} | {median:.1f} | {max(waits):.0f} | {remark}", flush=True)
    return grown <= BOUND


def timed(wire, command, expected):
    began = time.perf_counter()
    assert wire.call(command) == expected
    return round((time.perf_counter() - began) * 1000)


def long_values(sidecar, server, scale):
    wire, times = sidecar.wire(), {}
    for key, megabytes in (("a", 25), ("b", 100), ("p:c", 100)):
        value = b"x" * megabytes * 10**6
        pair = (
            timed(wire, ["SET", key, value, "EX", 60], OK),
            timed(wire, ["GET", key], bulk(value)),
        )
        times[f"{key} {megabytes} MB"] = pair
    return f"SET and GET in ms: {times}"


def long_mgets(sidecar, server, scale):
    server.run("DEBUG", "POPULATE", 100_000, "p")
    wire, times = sidecar.wire(), {}
    for count in (25_000, 100_000):
        expected = b"*%d\r\n" % count + b"".join(bulk(f"value:{n}") for n in range(count))
        times[count] = timed(wire, ["MGET", *(f"p:{n}" for n in range(count))], expected)
    return f"ms: {times}"


def main():
    print("| Abuse | MiB above idle | Bystander's median ms | Worst ms |\n|---|--:|--:|--:|")
    chosen = [*ABUSES, long_values, long_mgets]
    verdicts = [measure(work) for work in chosen if work.__name__ in sys.argv or not sys.argv[1:]]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
