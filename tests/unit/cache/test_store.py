import random
from functools import partial

import pytest

from forebay.cache.admission import admits_again, admits_new, note_first_hit
from forebay.cache.rules import Rule, Rules
from forebay.cache.store import ENTRY_OVERHEAD, Entry, Shelf, Source, Store
from forebay.sketches.frequency import FrequencySketch

RULE = Rule(b"", "all")
RULE.max_staleness = 1.0
ENTRY_BYTES = ENTRY_OVERHEAD + 1 + 100


def filled(keys, room):
    store, shelf = Store(room * ENTRY_BYTES), Shelf()
    for key in keys:
        fill(store, Entry(bytes([key]), RULE, shelf))
    return store, shelf.strings


def fill(store, entry):
    if not entry.size:
        store.add(entry, 0.0)
    entry.source, entry.deadline = Source(), 10.0
    store.put(entry, b"v" * 100)


def test_the_least_recently_used_entry_makes_room():
    store, index = filled(b"abc", room=3)
    store.touch(index[b"a"])
    fill(store, Entry(b"d", RULE, index[b"a"].shelf))
    assert sorted(index) == [b"a", b"c", b"d"]
    assert (store.used, store.count, store.evictions) == (3 * ENTRY_BYTES, 3, 1)


def test_an_entry_ends_with_its_deadline_its_era_and_its_source():
    _, index = filled(b"abc", room=3)
    assert [index[b"a"].current(now) for now in (9.9, 10.0)] == [b"v" * 100, None]
    index[b"b"].source.era += 1
    index[b"c"].source.lost = True
    assert [index[key].current(0.0) for key in (b"b", b"c")] == [None, None]


def test_unread_entries_give_their_memory_back():
    store, index = filled(b"abc", room=3)
    store.sweep(20.0)
    assert store.count == 3
    store.sweep(1000.0)
    assert (store.used, store.count, index) == (0, 0, {})


def test_fills_that_do_not_pay_are_put_off_for_longer_until_one_does():
    store, index = filled(b"a", room=1)
    entry, skipped = index[b"a"], []
    for hits in (0, 0, 0, 0, 10):
        entry.hits = hits
        store.void(entry)
        skipped.append(sum(1 for _ in iter(lambda: admits_again(entry), True)))
        fill(store, entry)
    assert skipped == [0, 2, 6, 14, 0]


def replay(store, shelf, rule, sketch, keys):
    """Returns the number of hits."""
    hits = 0
    for key in keys:
        if entry := shelf.strings.get(key):
            hits += 1
            entry.hits += 1
            if entry.hits == 1:
                note_first_hit(entry)
            store.touch_if_aging(entry)
        elif admits_new(store, sketch, key, rule, sketch.add(key, 1), True, 0.0):
            fill(store, Entry(key, rule, shelf))
    return hits


@pytest.fixture
def read():
    rule = Rule(b"", "all")
    rule.max_staleness = 1.0
    return partial(replay, Store(300 * ENTRY_BYTES), Shelf(), rule, FrequencySketch())


def test_a_scan_of_cold_keys_does_not_evict_the_hot_ones(read):
    hot = [b"hot%d" % number for number in range(200)]
    read(hot * 20)
    read(b"cold%d" % number for number in range(100_000))
    assert read(hot) >= 180


def test_keys_that_come_in_bursts_are_hits_from_their_second_read(read):
    bursts = [b"%d" % (start + n) for start in range(0, 5000, 10) for n in [*range(10)] * 2]
    assert read(bursts) >= 0.95 * 5000


@pytest.mark.parametrize("seed", range(5))
def test_a_key_gets_the_rule_that_comparing_all_would_give(seed):
    dice = random.Random(seed)
    words = [bytes(dice.choices(b"\0ab\xff", k=dice.randrange(6))) for _ in range(300)]
    rules = Rules([Rule(prefix, "") for prefix in set(words[:40])])
    for key in words:
        covering = [rule for rule in rules.all if key.startswith(rule.prefix)]
        assert rules.match(key) is max(covering, key=lambda r: len(r.prefix), default=rules.none)


def test_the_longest_prefix_wins_and_no_rule_covers_forebays_own_keys():
    rules = Rules([Rule(prefix.encode(), prefix) for prefix in ("", "a:", "a:b:", "c:")])
    keys = (b"", b"a", b"a:x", b"a:b:x", b"c:", b"forebay:rebuild:a:x")
    assert [rules.match(key).label for key in keys] == ["", "", "a:", "a:b:", "c:", "(none)"]
