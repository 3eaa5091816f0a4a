"""Kills a primary under load, and times how long after the promotion its keys are served again.

    python -m bench.failover [--rounds N]

Exits with 1 if that ever takes over a second, a write runs twice, or a reply goes astray.
"""

import argparse
import sys
import time
from functools import partial

from support import eventually
from support.load import KEYS, Load
from support.servers import Cluster, Sentinel
from support.sidecar import Sidecar

KINDS = {"Cluster": partial(Cluster, replicas=True, node_timeout=1000), "Sentinel": Sentinel}


def crash(upstream):
    victim = upstream.servers[0]
    heir = upstream.replicas[victim] if upstream.clustered else upstream.replica
    keys = [key for key in KEYS if upstream.owner(key) is victim]
    with Sidecar(upstream.url) as sidecar, Load(sidecar, may_lose_writes=True) as load:
        victim.kill()
        eventually(heir.is_primary, 60)
        promoted = time.monotonic()
        load.go_round()
    back = max(min(at for at in load.outcome.served[key] if at > promoted) for key in keys)
    return back - promoted, load.outcome.faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds, passed = parser.parse_args().rounds, True
    for name, kind in KINDS.items():
        delays = []
        for _ in range(rounds):
            with kind() as upstream:
                delay, faults = crash(upstream)
            delays.append(delay)
            passed &= delay <= 1 and not faults
            print(*faults, sep="\n", end="")
        print(f"{name}: {', '.join(f'{delay:.2f}' for delay in sorted(delays))} s")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
