import pytest

from forebay.cache.jitter import add_jitter, ttl_place
from forebay.cache.rules import Rule


@pytest.mark.parametrize(
    ("line", "share", "seconds", "expected"),
    [
        ("SET k v EX 600", 0.1, 0, "SET k v PX 630000"),
        ("SET ex ex XX px 1000 GET", 0.1, 0, "SET ex ex XX px 1050 GET"),
        ("SET k v EX 86400", 0.1, 0, "SET k v PX 86550000"),
        ("setex k 10 v", 0, 1000, "PSETEX k 510000 v"),
        ("SET k v EX 600", 0, 0, None),
        ("SET k v EX 600 NX", 0.1, 0, None),
        ("SET k v EX 600 EX 600", 0.1, 0, None),
        ("SET k v EX", 0.1, 0, None),
        ("SET k v EX 1.5", 0.1, 0, None),
        ("SET k v PX 9223372036854775807", 0.1, 0, None),
    ],
)
def test_half_of_the_span_is_added_or_the_command_is_left_alone(line, share, seconds, expected):
    rule = Rule(b"", "all")
    rule.jitter_share, rule.jitter_fixed = float(share), float(seconds)
    words = line.encode().split()
    place = ttl_place(words[0].lower(), words, rule)
    assert (place > 0 and add_jitter(words, place, rule, lambda: 0.5)) == (expected is not None)
    assert b" ".join(words).decode() == (expected or line)
