"""Counts the origin's queries when a crowd misses one key, with and without a fleet of sidecars.

It exits with 1 unless each case causes exactly one query through Forebay.
"""

import argparse
import sys
from contextlib import ExitStack

from support.servers import Cluster, Standalone, connect
from support.sidecar import Sidecar
from support.stampede import Crowd


def measure(name, clients):
    expiry, cold = Crowd(clients, f"p:{name}:expires"), Crowd(clients, f"p:{name}:cold")
    expiry.see_an_expiry()
    cold.rush()
    clients[0].set(cold.key, "deleted", ex=600)
    for client in clients * 3:
        client.get(cold.key)
    clients[0].delete(cold.key)
    deleted = Crowd(clients, cold.key)
    resurrected = deleted.rush().count(b"deleted")
    queries = [len(crowd.queries) for crowd in (expiry, cold, deleted)]
    print(f"{name}: queries on expiry, cold start, DEL: {queries}; deleted value: {resurrected}")
    return queries == [1, 1, 1] and not resurrected


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sidecars", type=int, default=3)
    parser.add_argument("--clients", type=int, default=150)
    parser.add_argument("--cluster", action="store_true")
    given = parser.parse_args()
    with ExitStack() as stack:
        upstream = stack.enter_context(Cluster() if given.cluster else Standalone())
        if not given.cluster:
            measure("direct", [connect(upstream.server.port) for _ in range(given.clients)])
        fleet = [
            stack.enter_context(Sidecar(upstream.url, "", "--cache-prefix", "p:"))
            for _ in range(given.sidecars)
        ]
        clients = [fleet[number % len(fleet)].client() for number in range(given.clients)]
        passed = measure("Forebay", clients)
        for outcome in ("grace_copy", "waited", "timed_out"):
            print(f"{outcome}: {sum(sidecar.events(outcome) for sidecar in fleet):.0f}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
