"""Three sidecars, nine clients and two direct writers, under two streams of faults."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from support import eventually
from support.history.faults import LinkFaults, ServerFaults
from support.history.workload import RULES, TAGS, Application, DirectWriter, History
from support.relay import Relay
from support.servers import Cluster, Standalone
from support.sidecar import Sidecar

IO_THREADS = ("--io-threads", "2", "--io-threads-do-reads", "yes")
_LONGEST_SECONDS = 3600


@dataclass
class Report:
    operations: int
    pairs_read: int
    errors: int
    local_hits: dict[str, int]
    faults: Counter
    violations: list[str]
    sampled: int
    sampled_violations: int


def run_history(seed, operations, clustered, options=(), variables=None):
    """Runs until there are that many operations, and every fault has struck at least once."""
    with ExitStack() as stack:
        keep = stack.enter_context
        upstream = keep(Cluster(*options, replicas=True) if clustered else Standalone(*options))
        relays = [keep(Relay(server.port)) for server in upstream.servers]
        if clustered:
            _announce(upstream, relays)
        sidecars = [keep(Sidecar(relays[0].url, RULES, variables=variables)) for _ in range(3)]
        history = History()
        actors = [
            Application(
                history, sidecar.wire(2 + number % 2), acknowledged, f"{seed} {place}{number}"
            )
            for place, (sidecar, acknowledged) in enumerate((each, {}) for each in sidecars)
            for number in range(3)
        ]
        ports = {relay.port: relay.target for relay in relays}
        for number in range(2):
            writer = DirectWriter(history, ports, f"{seed} {number}", TAGS[number::2])
            actors.append(keep(closing(writer)))
        streams = [LinkFaults(relays, seed).all, ServerFaults(upstream, history, seed).all]
        faults = _record(actors, streams, lambda: history.size() >= operations, seed)

        def total(name, **labels):
            return int(sum(sidecar.metric(name, **labels) for sidecar in sidecars))

        rules = ("(none)", "bounded:", "fenced:")
        return Report(
            history.size(),
            history.pairs_read,
            history.errors,
            {rule: total("cache_hits_total", rule=rule) for rule in rules},
            faults,
            list(history.violations()),
            total("sampled_answers_total"),
            total("bound_violations_total"),
        )


def _announce(cluster, relays):
    for server, relay in zip(cluster.servers, relays, strict=True):
        server.run("CONFIG", "SET", "cluster-announce-port", relay.port)
    addresses = [b":%d@" % relay.port for relay in relays]
    eventually(
        lambda: all(a in view for view in cluster.on_each("CLUSTER", "NODES") for a in addresses)
    )


def _record(actors, streams, is_enough, seed):
    stop, struck = threading.Event(), Counter()
    deadline = time.monotonic() + _LONGEST_SECONDS

    def act(actor):
        while not stop.is_set():
            actor.step()

    def disturb(faults):
        chance = random.Random(seed)
        while not stop.is_set():
            for fault in chance.sample(faults, len(faults)):
                if stop.wait(chance.uniform(0.3, 0.7)):
                    return
                if fault() is not False:
                    struck[fault.__name__] += 1

    with ThreadPoolExecutor(len(actors) + len(streams)) as pool:
        work = [pool.submit(act, actor) for actor in actors]
        work += [pool.submit(disturb, faults) for faults in streams]
        try:
            while not (is_enough() and len(struck) == sum(map(len, streams))):
                assert time.monotonic() < deadline
                if any(each.done() for each in work):
                    break
                time.sleep(0.1)
        finally:
            stop.set()
    for each in work:
        each.result()
    return struck
