import random

import pytest

from forebay.sketches.frequency import WINDOW, FrequencySketch
from forebay.sketches.hotkeys import LIST_SIZE, HotKeyDetector
from forebay.sketches.recent import RecentKeys


def test_counts_pass_a_byte_and_halve():
    sketch = FrequencySketch()
    sketch.add(b"a", 1001)
    sketch.add(b"b", 70_000)
    sketch.halve()
    assert [sketch.estimate(key) for key in (b"a", b"b", b"c")] == [500, 32767, 0]


def test_a_flood_of_distinct_keys_is_seldom_taken_for_repeats():
    sketch = FrequencySketch()
    repeats = sum(sketch.add(b"%d" % number, 1) > 1 for number in range(3 * WINDOW))
    assert repeats < 0.03 * 3 * WINDOW


def test_hot_keys_are_ranked_with_their_rates_among_cold_ones():
    dice, detector = random.Random(1), HotKeyDetector(0.0)
    rates = {b"first": 3000, b"second": 1000, b"third": 300}
    rates |= {b"warm%d" % number: 20 for number in range(200)}
    for second in range(5):
        reads = [key for key, rate in rates.items() for _ in range(rate)]
        reads += [dice.randbytes(8) for _ in range(10_000)]
        dice.shuffle(reads)
        for place, key in enumerate(reads):
            detector.record(key, 1, second + place / len(reads))
        detector.tick(second + 1.0)
    hottest = detector.hottest()
    assert len(hottest) <= LIST_SIZE
    assert [hot.key for hot in hottest[:3]] == [b"first", b"second", b"third"]
    assert [hot.rate for hot in hottest[:3]] == pytest.approx([3000, 1000, 300], rel=0.1)


def test_a_key_cools_down_without_traffic():
    detector = HotKeyDetector(0.0)
    detector.record(b"k", 100, 0.0)
    assert detector.is_hot(b"k")
    for second in range(1, 60):
        detector.tick(float(second))
    assert not detector.is_hot(b"k")
    assert detector.hottest() == []


def test_a_repeat_counts_only_within_its_time():
    recent = RecentKeys()
    assert [recent.repeats(b"k", now, 5.0) for now in (0.0, 1.0, 7.0)] == [False, True, False]
