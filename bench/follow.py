"""Times how long a committed UPDATE takes to be seen through each of three sidecars.

It exits with 1 if the median is over 100 ms.
"""

import statistics
import sys
import time
from contextlib import ExitStack

from support.following import RULE, TABLE, Follower
from support.origins import MySql
from support.servers import Cluster
from support.sidecar import Sidecar
from support.wire import bulk


def main():
    with ExitStack() as stack:
        keep, delays = stack.enter_context, []
        upstream, database = keep(Cluster()), keep(MySql())
        database.run(TABLE, "INSERT INTO items SELECT seq, 'old' FROM seq_1_to_200")
        rule = RULE.format(dsn=database.dsn)
        wires = [keep(Sidecar(upstream.url, rule)).wire() for _ in range(3)]
        keep(Follower(upstream, database)).wait_until_leading(sweeps=1)
        for number in range(1, 201):
            for wire in wires * 10:  # so that every sidecar has it in memory
                wire.call(f"GET item:{number}")
            database.run(f"UPDATE items SET name = 'new' WHERE id = {number}")
            committed = time.monotonic()
            for wire in wires:
                while wire.call(f"GET item:{number}") != bulk("new"):
                    assert time.monotonic() < committed + 10
            delays.append((time.monotonic() - committed) * 1000)
    print(f"median {statistics.median(delays):.1f} ms, worst {max(delays):.1f} ms")
    sys.exit(statistics.median(delays) > 100)


if __name__ == "__main__":
    main()
