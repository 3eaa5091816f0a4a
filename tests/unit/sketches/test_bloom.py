import pytest

from forebay.sketches.bloom import BloomFilter


@pytest.mark.parametrize("error_rate", [0.1, 0.01, 0.001])
def test_a_full_filter_holds_every_key_and_meets_its_error_rate(error_rate):
    bloom = BloomFilter(10_000, error_rate)
    keys = [b"product:%d" % number for number in range(10_000)]
    for key in keys * 2:
        bloom.add(key)
    assert all(map(bloom.may_hold, keys))
    assert 9_500 < bloom.count <= 10_000
    passed = sum(bloom.may_hold(b"absent:%d" % number) for number in range(50_000))
    assert passed / 50_000 < error_rate * 1.3
