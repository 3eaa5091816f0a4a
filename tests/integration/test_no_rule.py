"""With no rule, hot keys are answered locally and are never stale."""

import time

import pytest

from support import eventually
from support.relay import Relay
from support.wire import NIL, OK, bulk


def test_a_hot_key_read_by_50_pipelining_connections_costs_90_percent_fewer_commands(
    upstream, start
):
    sidecar = start(upstream)
    upstream.direct("hot").set("hot", "value")
    clients = [sidecar.client() for _ in range(50)]
    connections = [client.connection_pool.get_connection() for client in clients]
    sidecar.warm(sidecar.client(), "GET", "hot")
    before = upstream.commands()
    for _ in range(40):
        for connection in connections:
            connection.send_packed_command(connection.pack_commands([("GET", "hot")] * 16))
        for connection in connections:
            assert [connection.read_response() for _ in range(16)] == [b"value"] * 16
    assert upstream.commands() - before <= 0.1 * 40 * 50 * 16


@pytest.mark.slow
def test_20000_direct_writes_are_each_seen_by_the_next_read(upstream, start):
    sidecar = start(upstream)
    client, direct = sidecar.client(), upstream.direct("k")
    for number in range(20_000):
        direct.set("k", number)
        assert client.get("k") == b"%d" % number
        # Enough hits between writes to keep the key in the cache.
        assert client.pipeline(transaction=False).get("k").get("k").get("k").get("k").execute()
    assert sidecar.hits() > 50_000


def test_ttls_are_exactly_as_sent_and_no_other_key_appears(upstream, start):
    client = start(upstream).client()
    for number in range(200):
        key = f"k{number}"
        began = time.time()
        client.set(key, 1, ex=600)
        expiry = upstream.direct(key).pexpiretime(key) / 1000
        assert began - 0.002 <= expiry - 600 <= time.time()
    assert client.dbsize() == 200


def test_a_cached_key_is_gone_when_its_ttl_ends_though_redis_has_not_announced_it(upstream, start):
    sidecar = start(upstream)
    client, direct = sidecar.client(), upstream.direct("k")
    upstream.on_each("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    try:
        direct.set("k", 1)
        sidecar.warm(client, "GET", "k")
        direct.pexpire("k", 300)
        expiry = direct.pexpiretime("k") / 1000
        while (asked := time.time()) < expiry + 0.1:
            assert client.get("k") is None or asked <= expiry + 0.001
    finally:
        upstream.on_each("DEBUG", "SET-ACTIVE-EXPIRE", 1)


@pytest.mark.parametrize("change", ["FLUSHALL", "DEL k", "RENAME k {k}2", "PEXPIREAT k 1"])
def test_a_direct_removal_is_seen_at_once(upstream, start, change):
    sidecar = start(upstream)
    client = sidecar.client()
    client.set("k", 1)
    sidecar.warm(client, "GET", "k")
    upstream.owner("k").run(*change.split())
    assert client.get("k") is None


def test_a_pipeline_keeps_its_order_around_a_cached_key(upstream, start):
    sidecar = start(upstream)
    client, wire = sidecar.client(), sidecar.wire()
    client.set("k", 0)
    for number in range(1, 4):
        sidecar.warm(client, "GET", "k")
        replies = wire.pipeline("GET k", "GET k", f"SET k {number}", "GET k", "GET none")
        assert replies == [bulk(number - 1), bulk(number - 1), OK, bulk(number), NIL]


def test_a_read_waits_for_an_invalidation_that_is_still_on_its_way(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay)
    client = sidecar.client()
    client.set("k", "old")
    sidecar.warm(client, "GET", "k")
    relay.hold(tracking=True)
    standalone.direct("k").set("k", "new")
    assert client.get("k") == b"new"


def test_a_lost_tracking_link_voids_what_it_covered_and_is_replaced(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, "", "--cache-prefix", "k")
    client = sidecar.client()
    client.set("k", "old")
    sidecar.warm(client, "GET", "k")
    relay.cut(tracking=True)
    standalone.direct("k").set("k", "new")
    eventually(lambda: client.get("k") == b"new", seconds=5)  # well before max_age
    sidecar.warm(client, "GET", "k")


def test_databases_do_not_share_entries_and_a_swap_is_seen(standalone, start):
    sidecar = start(standalone)
    first, second = sidecar.client(db=0), sidecar.client(db=1)
    first.set("k", "zero")
    second.set("k", "one")
    for client in (first, second):
        sidecar.warm(client, "GET", "k")
    assert (first.get("k"), second.get("k")) == (b"zero", b"one")
    first.swapdb(0, 1)
    assert (first.get("k"), second.get("k")) == (b"one", b"zero")
    sidecar.warm(first, "GET", "k")
    standalone.server.client.swapdb(0, 1)  # never announced, so the probe has to notice
    eventually(lambda: first.get("k") == b"zero", seconds=5)


def test_a_key_that_is_written_as_often_as_it_is_read_is_seldom_filled(standalone, start):
    client = start(standalone).client()
    for number in range(2000):
        client.set("counter", number)
        assert client.get("counter") == b"%d" % number
    assert standalone.calls("pttl") < 20


def test_the_cache_stays_within_its_memory(standalone, start):
    sidecar = start(standalone, '[cache]\nmax_memory = "100KiB"')
    wire = sidecar.wire()
    for number in range(300):
        value = f"{number:1000}"
        assert wire.call(["SET", number, value]) == OK
        for _ in range(12):
            assert wire.call(["GET", number]) == bulk(value)
    assert 50_000 < sidecar.metric("cache_bytes") <= 102_400
    assert sidecar.metric("cache_evictions_total") > 0


@pytest.mark.parametrize("config", ['[cache]\nmax_memory = "0"', 'mode = "off"'])
def test_the_cache_can_be_turned_off(standalone, start, config):
    client = start(standalone, config).client()
    client.set("k", 1)
    assert [client.get("k") for _ in range(100)] == [b"1"] * 100
    assert standalone.calls("get") == 100


def test_the_hottest_keys_are_listed_with_their_rates(standalone, start):
    sidecar = start(standalone)
    client, wire = sidecar.client(), sidecar.wire()
    client.mset({"hot": 1, "warm": 1})

    def listed():
        wire.pipeline(*["GET hot"] * 100, *["GET warm"] * 10)
        keys = client.execute_command("FOREBAY", "HOTKEYS")
        return len(keys) == 2 and keys[0][0] == b"hot" and keys[0][1] > 3 * keys[1][1] > 0

    eventually(listed)


def test_a_held_read_is_not_answered_before_an_earlier_one_that_was_forwarded(
    standalone, start, keep
):
    relay = keep(Relay(standalone.server.port))
    sidecar, direct = start(relay), standalone.server.client
    client, wire = sidecar.client(), sidecar.wire()
    wire.call("MSET flag 0 data 1")
    for key in ("flag", "data"):
        sidecar.warm(client, "GET", key)
    for passage in relay.passages(tracking=False):
        passage.delay = 0.3
    misses = sidecar.metric("cache_misses_total")
    relay.hold(tracking=True)
    direct.set("flag", 1)
    wire.send("GET flag", "GET data")
    time.sleep(0.05)
    relay.release()
    eventually(lambda: sidecar.metric("cache_misses_total") > misses)
    direct.mset({"data": 2, "flag": 2})
    assert wire.read() <= wire.read()
