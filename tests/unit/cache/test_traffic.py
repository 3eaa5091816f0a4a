from forebay.cache.rules import Rule, Rules
from forebay.cache.traffic import TrafficWatch


def test_an_automatic_filter_follows_a_lasting_flood_of_nils():
    rule = Rule(b"p:", "p:")
    rule.bloom_is_automatic = True
    watch = TrafficWatch(Rules([rule]))

    def seconds(count, reads, nils):
        for _ in range(count):
            rule.counters.misses += reads
            rule.counters.nils += nils
            watch.tick(0.0)
        return rule.bloom

    assert not seconds(20, 100, 85)
    assert not seconds(20, 10, 10)
    assert not seconds(2, 100, 86)
    assert seconds(1, 100, 86)
    assert seconds(9, 100, 0)
    assert seconds(1, 100, 100)
    assert not seconds(10, 0, 0)


def test_a_rule_that_matches_nothing_is_reported_once_there_is_other_traffic(caplog):
    rules = Rules([Rule(b"used:", "used:"), Rule(b"unused:", "unused:")])
    watch = TrafficWatch(rules)
    for _ in range(60):
        watch.tick(0.0)
    assert caplog.messages == []
    rules.all[0].counters.others += 100
    for _ in range(60):
        watch.tick(0.0)
    (message,) = caplog.messages
    assert "'unused:' has matched none" in message
