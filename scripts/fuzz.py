"""Fuzzes a framer with atheris, which `pip install atheris` provides.

    python scripts/fuzz.py requests|replies -max_total_time=300 [libFuzzer's other options]

It runs the source, since compiled code gives atheris no coverage.
"""

import sys
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "proxy"), str(ROOT / "tests")]

with atheris.instrument_imports(include=["forebay.resp"]):
    from support.fuzzing import Judge, check_replies, check_requests


def fuzz(check):
    atheris.Setup([sys.argv[0], "-max_len=256", *sys.argv[2:]], lambda data: check(data))
    atheris.Fuzz()


def main():
    if sys.argv[1:2] not in (["requests"], ["replies"]):
        sys.exit(__doc__)
    with Judge() as judge:
        check = partial(check_requests, judge=judge) if sys.argv[1] == "requests" else check_replies
        # libFuzzer ends its process without unwinding, which would leave the server running.
        fuzzer = get_context("fork").Process(target=fuzz, args=(check,))
        fuzzer.start()
        fuzzer.join()
    sys.exit(fuzzer.exitcode)


if __name__ == "__main__":
    main()
