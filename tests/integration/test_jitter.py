from collections import Counter

import pytest

RULE = '[[rule]]\nprefix = "p:"\n[[rule]]\nprefix = "p:session:"\nmode = "off"'


def test_10000_ttls_of_600_spread_evenly_up_to_660(upstream, start):
    client = start(upstream, RULE).client()
    added = Counter()
    for batch in range(100):
        pipeline = client.pipeline(transaction=False)
        for number in range(100):
            pipeline.set(f"p:{batch}:{number}", 1, ex=600).pexpiretime(f"p:{batch}:{number}")
        began = upstream.servers[0].client.time()
        expiries = pipeline.execute()[1::2]
        ended = upstream.servers[0].client.time()
        began, ended = (seconds * 1000 + micro // 1000 for seconds, micro in (began, ended))
        assert began + 600_000 <= min(expiries)
        assert max(expiries) <= ended + 660_000
        added.update(min((expiry - began - 600_000) // 6000, 9) for expiry in expiries)
    assert all(800 < added[tenth] < 1200 for tenth in range(10)), added


def ttls(wire, *commands):
    """What 30 keys' TTLs come to, in whole seconds."""
    found = set()
    for number in range(30):
        replies = wire.pipeline(*(each.format(n=number) for each in commands))
        found.add(round(int(replies[-1][1:]) / 1000))
    return found


@pytest.mark.parametrize(
    "commands",
    [
        ["SET p:{n} v ex 2000"],
        ["SET p:{n} v PX 2000000 GET"],
        ["SETEX p:{n} 2000 v"],
        ["PSETEX p:{n} 2000000 v"],
        ["MULTI", "SET p:{n} v EX 2000", "EXEC"],
        ["MULTI", "MSET p:{n} v p:other v", "EXPIRE p:{n} 2000", "EXEC"],
    ],
    ids=" ".join,
)
def test_relative_ttls_of_plain_sets_get_jitter(upstream, start, commands):
    found = ttls(start(upstream, RULE).wire(), *commands, "PTTL p:{n}")
    assert 1995 <= min(found) < max(found) - 50
    assert max(found) <= 2200


def test_other_ttls_stay_as_sent(upstream, start):
    wire = start(upstream, RULE).wire()
    script = "redis.call('SET',KEYS[1],1,'EX',2000)"
    for commands in (
        ["SET p:a{n} v NX EX 2000", "PTTL p:a{n}"],
        ["SET p:a{n} w KEEPTTL", "PTTL p:a{n}"],
        ["SET p:b{n} v", "EXPIRE p:b{n} 2000", "PTTL p:b{n}"],
        ["MULTI", "INCR p:c{n}", "EXPIRE p:c{n} 2000", "EXEC", "PTTL p:c{n}"],
        [f"EVAL {script} 1 p:d{{n}}", "PTTL p:d{n}"],
        ["SET p:session:{n} v EX 2000", "PTTL p:session:{n}"],
        ["SET other{n} v EX 2000", "PTTL other{n}"],
    ):
        found = ttls(wire, *commands)
        assert 1990 <= min(found) <= max(found) <= 2000, commands
    assert wire.pipeline("SET p:e v EXAT 4000000000", "EXPIRETIME p:e")[1] == b":4000000000\r\n"
    assert wire.call("SET p:e v EX 0") == b"-ERR invalid expire time in 'set' command\r\n"
    assert wire.call("SETEX p:e -1 v") == b"-ERR invalid expire time in 'setex' command\r\n"
