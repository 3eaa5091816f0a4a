"""Benchmarks. They start their own servers on loopback, with the tests' helpers."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
