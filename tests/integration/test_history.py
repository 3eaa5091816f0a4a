"""Short runs of the history checker. `python -m bench.history` makes a long one."""

import shutil
from pathlib import Path

import pytest

from support.history.run import IO_THREADS, run_history

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).parents[2] / "proxy" / "forebay"


@pytest.mark.parametrize(
    ("clustered", "options"), [(False, IO_THREADS), (True, ())], ids=["io-threads", "cluster"]
)
def test_no_promise_is_broken_under_faults(clustered, options):
    report = run_history(seed=1, operations=30_000, clustered=clustered, options=options)
    assert report.violations == []
    assert report.sampled_violations == 0
    assert report.errors < report.operations / 4
    assert all(report.local_hits.values())


def test_without_its_safeguards_forebay_fails_each_kind_of_check(tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "forebay")
    for module, safeguard in (
        (copy / "server" / "local.py", "if entry.proved_at() <= floor:"),  # the fence
        (copy / "coherence" / "coherence.py", "if rule.bloom:"),  # own writes reach the filter
    ):
        assert safeguard in module.read_text()
        module.write_text(module.read_text().replace(safeguard, "if False:"))
    report = run_history(1, 60_000, clustered=False, variables={"PYTHONPATH": str(tmp_path)})
    assert {text.partition(":")[0] for text in report.violations} >= {"plain", "order", "filter"}
