"""A long run of the history checker. It exits with 1 if a promise was broken."""

import argparse
import sys

from support.history.run import IO_THREADS, run_history


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--io-threads", action="store_true")
    given = parser.parse_args()
    options = IO_THREADS if given.io_threads else ()
    report = run_history(given.seed, given.operations, given.cluster, options)
    print(f"{report.operations:,} operations and {report.pairs_read:,} reads of pairs")
    print(f"answered locally: {report.local_hits}; error replies: {report.errors:,}")
    print(f"faults: {dict(report.faults)}")
    print(f"Forebay's own samples: {report.sampled}, {report.sampled_violations} outside the bound")
    print(f"{len(report.violations)} violations", *report.violations[:20], sep="\n")
    sys.exit(bool(report.violations))


if __name__ == "__main__":
    main()
