import pytest

from forebay.guards.anomalies import DistinctKeys, MissFloods
from forebay.guards.audit import prefix_of
from forebay.guards.rate import Rate


def test_a_rate_allows_its_burst_and_then_its_pace():
    rate = Rate(4.0, 1.0)
    assert [rate.take(1.0, 0.0, True) for _ in range(6)] == [-0.75, -0.5, -0.25, 0, 0.25, 0.5]
    assert max(rate.take(1.0, 0.0, True) for _ in range(99)) == 1
    assert rate.take(1.0, 1.25, True) == 0


def test_what_is_only_reported_runs_up_no_debt():
    rate = Rate(4.0, 1.0)
    assert sum(rate.take(1.0, 0.0, False) <= 0 for _ in range(99)) == 4
    assert rate.take(1.0, 0.25, False) == 0


@pytest.mark.parametrize(("limit", "least", "most"), [(100, 100, 100), (20_000, 12_000, 30_000)])
def test_distinct_keys_are_counted_within_a_window(limit, least, most):
    keys = DistinctKeys(limit, 10.0)
    assert not any(keys.add(b"%d" % (number % 50), 0.0) for number in range(50_000))
    passed_at = next(number for number in range(10**6) if keys.add(b"%d" % number, 1.0))
    assert least <= passed_at <= most
    assert [keys.add(b"k", now) for now in (10.5, 30.0)] == [True, False]


def test_only_a_prefix_whose_reads_mostly_find_nothing_is_flooded():
    floods = MissFloods(100)
    traffic = {b"flood:": (200, 190), b"busy:": (1000, 500), b"quiet:": (50, 50)}
    for _ in range(3):
        for prefix, (reads, nils) in traffic.items():
            for number in range(reads):
                floods.count_read(prefix)
                if number < nils:
                    floods.count_nil(prefix)
        floods.tick(0.0)
    assert [prefix for prefix in traffic if floods.count_nil(prefix)] == [b"flood:"]
    floods.tick(0.0)
    assert floods.count_nil(b"flood:") is None


def test_a_prefix_never_gives_a_whole_key_away():
    keys = (b"user:1:name", b":1:page", b"token", b"x" * 40 + b":1")
    assert [prefix_of(key) for key in keys] == [b"user:", b":1:", b"", b""]
