"""Read-through loaders, null caching and the origin's limits, counted at the origin."""

import gzip
import json
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import eventually
from support.abuse import allow_many_sockets
from support.origins import HttpOrigin, MySql, Postgres
from support.relay import Relay
from support.wire import NIL, OK, bulk, decode

RULE = '[[rule]]\nprefix = "p:"\njitter = "0%"\n'
PATIENT = '[rule.origin]\ntimeout = "30s"\n'


@pytest.fixture
def origin(keep):
    return keep(HttpOrigin())


def test_1000_readers_of_a_cold_key_cause_one_query(upstream, start, origin):
    allow_many_sockets()
    fleet = [start(upstream, RULE + origin.loader + PATIENT) for _ in range(3)]
    wires = [fleet[number % 3].wire() for number in range(1000)]
    origin.delay = 0.1
    for wire in wires:
        wire.send("GET p:1")
    assert {wire.read() for wire in wires} == {bulk("1 v1")}
    assert origin.paths == ["/items/1"]
    assert 590 < upstream.direct("p:1").ttl("p:1") <= 600


def test_an_id_is_one_path_segment(standalone, start, origin):
    wire = start(standalone, RULE + origin.loader).wire()
    assert wire.call(["GET", b"p:1/../a?b#c %2F\r\n\xff"]) != NIL
    assert wire.pipeline("GET p:", "GET p:.", "GET p:..") == [NIL] * 3
    assert origin.paths == ["/items/1%2F..%2Fa%3Fb%23c%20%252F%0D%0A%FF"]


@pytest.mark.parametrize("write", ["SET p:1 later", "DEL p:1", "direct"])
def test_a_load_never_overwrites_a_later_write(upstream, start, origin, write):
    loading, other = (start(upstream, RULE + origin.loader + PATIENT) for _ in range(2))
    reader = loading.wire()
    origin.may_answer.clear()
    reader.send("GET p:1")
    eventually(lambda: origin.paths)
    origin.version = 2
    upstream.direct("p:1").set("p:1", "later") if write == "direct" else other.wire().call(write)
    origin.may_answer.set()
    reader.read()
    eventually(lambda: loading.metric("origin_events_total", event="discarded"))
    assert other.wire().call("GET p:1") == bulk("1 v2" if write.startswith("DEL") else "later")


def test_not_found_is_remembered_and_an_error_is_not(upstream, start, origin):
    one, other = (start(upstream, RULE + 'null_ttl = "2s"\n' + origin.loader).wire() for _ in "ab")
    assert {wire.call("GET p:none") for wire in (one, other) * 20} == {NIL}
    assert len(origin.paths) == 1
    assert one.pipeline("DEL p:none", "EXISTS p:none")[1] == b":0\r\n"
    assert (one.call("GET p:none"), len(origin.paths)) == (NIL, 2)
    eventually(lambda: other.call("GET p:none") == NIL and len(origin.paths) == 3)
    origin.status = 500
    assert one.call("GET p:1").startswith(
        b"-ERR forebay: the origin of 'p:' is not available: HTTP"
    )
    origin.status = 200
    assert other.call("GET p:1") == bulk("1 v1")


def test_an_applications_own_null_is_capped(standalone, start):
    wire = start(standalone, '[[rule]]\nprefix = "p:"\nnull_value = "base64:gE4u"').wire()
    null = b"\x80N."
    for write, most in (
        (["SET", "p:k", null], 60),
        (["SET", "p:k", null, "ex", 600, "GET"], 60),
        (["SET", "p:k", null, "EX", 20], 20),
        (["SET", "p:k", null, "EXAT", 4_000_000_000], 60),
        (["SET", "p:k", null, "KEEPTTL"], 60),
        (["SETEX", "p:k", 600, null], 60),
        (["SETEX", "p:k", 600, "value"], 660),
    ):
        assert most * 0.8 < decode(wire.pipeline(write, "TTL p:k")[1]) <= most, write
    assert wire.call(["SET", "p:k", null, "EX"]) == b"-ERR syntax error\r\n"


def test_a_hot_key_is_refreshed_before_it_expires_by_one_sidecar(upstream, start, origin):
    fleet = [start(upstream, RULE + origin.loader + 'ttl = "1500ms"') for _ in range(3)]
    wires, began = [sidecar.wire() for sidecar in fleet], time.monotonic()

    def sees(version):
        origin.version = version
        return eventually(lambda: {w.call("GET p:1") for w in wires * 9} == {bulk(f"1 v{version}")})

    assert all(sees(version) for version in (1, 2, 3))
    assert sum(each.metric("origin_events_total", event="refreshed") for each in fleet) >= 1
    assert len(origin.paths) <= 1 + (time.monotonic() - began) / 1.2


def test_a_rule_can_be_preloaded(standalone, start, origin, tmp_path):
    (tmp_path / "ids").write_bytes(b"\xef\xbb\xbf1\r\n\r\n 2 \r\n3")
    standalone.server.client.set("p:3", "there")
    for _ in range(2):
        sidecar = start(standalone, RULE + origin.loader + f'preload_file = "{tmp_path}/ids"')
        eventually(lambda sidecar=sidecar: "preloaded" in sidecar.log())
    assert standalone.server.client.mget("p:1", "p:2", "p:3") == [b"1 v1", b"2 v1", b"there"]
    assert len(origin.paths) == 2


def test_with_the_origin_down_hot_keys_are_served_through_their_grace(upstream, start, origin):
    config = RULE + 'grace = "3s"\nfallback_value = "sorry"\n' + origin.loader + 'ttl = "1s"\n'
    fleet = [
        start(upstream, config + '[rule.origin]\nfailures = 2\npause = "1s"') for _ in range(3)
    ]
    wires = [sidecar.wire() for sidecar in fleet]
    eventually(
        lambda: (
            [w.call("GET p:1") for w in wires * 20] and upstream.direct("p:1").keys("forebay:reb*")
        )
    )
    origin.status = 503
    time.sleep(0.1)
    expiry = upstream.direct("p:1").pexpiretime("p:1") / 1000
    while (replies := {wire.call("GET p:1") for wire in wires}) == {bulk("1 v1")}:
        time.sleep(0.01)
    assert time.time() >= expiry + 3 - 0.002
    assert replies <= {bulk("1 v1"), bulk("sorry")}
    assert [wires[0].call(f"GET p:2{number}") for number in range(50)] == [bulk("sorry")] * 50
    assert fleet[0].metric("origin_breaker_open") == 1
    assert len(origin.paths) < 25
    origin.status = 200
    eventually(lambda: wires[0].call("GET p:1") == bulk("1 v1"))


def test_a_load_that_fails_takes_no_grace_copy_from_a_newcomer(standalone, start, keep, origin):
    relay, direct = keep(Relay(standalone.server.port)), standalone.server.client
    config = 'timeout = "1m"\n' + RULE + 'grace_for = "all"\n' + origin.loader + PATIENT
    wire, origin.status = start(relay, config).wire(), 503
    origin.may_answer.clear()
    wire.call("SET p:1 old PX 500")
    eventually(lambda: not direct.exists("p:1"))
    assert wire.call("GET p:1") == bulk("old")
    eventually(lambda: origin.paths)
    (claims,) = [each for each in relay.passages() if b"awaited" in each.sent]
    claims.replies_flow.clear()
    origin.may_answer.set()
    eventually(lambda: direct.hget("forebay:rebuild:p:1", "holder") == b"failed")
    wire.send("GET p:1")
    time.sleep(0.2)  # for its claim to queue up behind the end of the load
    relay.release()
    assert wire.read() == bulk("old")


def test_a_slow_origin_gives_a_clear_error(standalone, start, origin):
    wire = start(standalone, RULE + origin.loader + '[rule.origin]\ntimeout = "500ms"').wire()
    origin.may_answer.clear()
    assert wire.call("GET p:1").endswith(b"no answer within 0.5 s\r\n")


def flush_under_load(upstream, fleet, fetch, has_started):
    def read_all(number):
        wire = fleet[number % 3].wire()
        return [fetch(wire, f"p:{number}0{key}") for key in range(5)]

    with ThreadPoolExecutor(30) as pool:
        replies = pool.map(read_all, range(30))
        eventually(has_started)
        upstream.reset()
        assert not any(reply.startswith(b"-") for some in replies for reply in some)


def peak(times):
    return max(bisect_left(times, at + 1) - place for place, at in enumerate(times))


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["concurrency = 4", "rate = 40"])
def test_after_a_flush_the_fleet_keeps_to_the_origins_limits(upstream, start, origin, limit):
    origin.delay = 0.04
    fleet = [start(upstream, RULE + origin.loader + PATIENT + limit) for _ in range(3)]
    flush_under_load(
        upstream, fleet, lambda w, key: w.call(f"GET {key}"), lambda: len(origin.paths) > 20
    )
    assert len(origin.paths) >= 150
    assert origin.most_running == 4 if "concurrency" in limit else peak(origin.times) <= 80


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["concurrency = 4", "rate = 40"])
def test_with_no_loader_the_limits_pace_the_nils(standalone, start, limit):
    fleet = [start(standalone, RULE + 'lease = "1m"\n' + PATIENT + limit) for _ in range(3)]
    times, running, overlaps = [], set(), []

    def fetch(wire, key):
        assert wire.call(f"GET {key}") == NIL
        times.append(time.monotonic())
        running.add(key)
        overlaps.append(len(running))
        time.sleep(0.04)
        running.remove(key)
        return wire.call(f"SET {key} 1")

    flush_under_load(standalone, fleet, fetch, lambda: len(times) > 20)
    assert max(overlaps) == 4 if "concurrency" in limit else peak(sorted(times)) <= 80


def test_a_nil_without_a_permit_becomes_the_grace_copy_or_an_error(standalone, start):
    limits = 'grace_for = "all"\n[rule.origin]\nrate = 1\ntimeout = "50ms"'
    sidecar = start(standalone, RULE + limits)
    wire = sidecar.wire()
    assert wire.call("SET p:old old PX 1") == OK
    eventually(lambda: not standalone.server.client.exists("p:old"))
    eventually(lambda: sidecar.metric("upstream_up"))
    replies = wire.pipeline("GET p:first", "GET p:second", "GET p:old")
    assert (replies[0], replies[1][-12:], replies[2]) == (NIL, b"is reached\r\n", bulk("old"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Postgres, MySql])
def test_rows_become_json_and_the_id_is_a_bound_parameter(standalone, start, keep, kind):
    database = keep(kind())
    database.run(
        "CREATE TABLE items (id INTEGER, name VARCHAR(40), price DECIMAL(5, 2), sold DATE)",
        "INSERT INTO items VALUES (1, 'café', 9.50, '2027-01-02'), (2, NULL, NULL, NULL)",
    )
    queries = {
        "row:": 'query = "SELECT * FROM items WHERE id = :id"\n'
        'preload_query = "SELECT id FROM items"',
        "name:": 'query = "SELECT name FROM items WHERE id = {id}"\nid_type = "integer"',
        "id:": "query = \"SELECT id FROM items WHERE name = '{id}'\"",
        "twice:": 'query = "SELECT id, id FROM items WHERE id = :id"',
        "broken:": 'query = "SELECT * FROM nosuch WHERE id = :id"',
    }
    rules = (
        f'[[rule]]\nprefix = "{p}"\n[rule.loader]\ndsn = "{database.dsn}"\n{q}\n'
        for p, q in queries.items()
    )
    sidecar = start(standalone, "".join(rules))
    client = sidecar.client()
    eventually(lambda: standalone.server.client.exists("row:1", "row:2") == 2)
    row = {"id": 1, "name": "café", "price": "9.50", "sold": "2027-01-02"}
    assert json.loads(client.get("row:1")) == row
    assert (client.get("name:1"), client.get("id:café")) == ("café".encode(), b"1")
    for absent in (
        "row:3",
        "row:abc",
        "name:2",
        "name:1abc",
        "id:' OR ''='",
        "id:\0",
        b"id:\xff",
        "id:%s",
    ):
        assert client.get(absent) is None, absent
    assert sidecar.wire().call("GET broken:1").startswith(b"-ERR forebay: the origin of 'broken:'")
    assert sidecar.metric("origin_events_total", event="error") == 1
    assert b"give them aliases" in sidecar.wire().call("GET twice:1")


def test_a_compressed_body_is_loaded_only_if_it_is_whole(standalone, start, origin):
    wire = start(standalone, RULE + origin.loader + PATIENT).wire()
    for compress, ending in (
        (lambda body: gzip.compress(body)[:-4], b"whole gzip stream\r\n"),
        (lambda body: body, b"not gzip\r\n"),
        (lambda body: gzip.compress(bytes(17 << 20)), b"over 16 MiB\r\n"),
        (gzip.compress, bulk("1 v1")),
    ):
        origin.gzip = compress
        assert wire.call("GET p:1").endswith(ending)


def test_kept_connections_that_have_died_fail_no_load(standalone, start, origin):
    wire = start(standalone, RULE + origin.loader + PATIENT).wire()
    origin.may_answer.clear()
    wire.send(*(f"GET p:{number}" for number in range(10)))
    eventually(lambda: origin.running == 10)
    origin.may_answer.set()
    assert [wire.read() for _ in range(10)] == [bulk(f"{number} v1") for number in range(10)]
    origin.era += 1
    assert all(wire.call(f"GET p:{number}") == bulk(f"{number} v1") for number in range(10, 20))


def sql_rule(database, query):
    return f'{RULE}[rule.loader]\ndsn = "{database.dsn}"\nquery = "{query}"\n{PATIENT}'


@pytest.mark.slow
def test_postgresqls_json_is_kept_as_it_is_and_one_bad_row_opens_no_breaker(
    standalone, start, keep
):
    database, document = keep(Postgres()), '{"n": 12345678901234567.80}'
    database.run(
        "CREATE TABLE t (id INTEGER, body JSONB, at TIMESTAMP)",
        f"INSERT INTO t VALUES (1, '{document}', NULL), (3, 'null', NULL)",
        "INSERT INTO t VALUES (2, '\"é\"', 'infinity')",
    )
    wire = start(standalone, sql_rule(database, "SELECT body FROM t WHERE id = :id")).wire()
    assert wire.pipeline("GET p:1", "GET p:2", "GET p:3") == [*map(bulk, (document, '"é"', "null"))]
    standalone.reset()
    query = "SELECT *, ARRAY[body] AS bodies FROM t WHERE id = :id"
    wire = start(standalone, sql_rule(database, query)).wire()
    assert all(wire.call("GET p:2").endswith(b"DataError\r\n") for _ in range(9))
    assert wire.call("GET p:1") == bulk(
        f'{{"id":1,"body":{document},"at":null,"bodies":[{document}]}}'
    )


@pytest.mark.slow
def test_mysql_keeps_serving_after_odd_ids_and_ends_queries_that_time_out(standalone, start, keep):
    database = keep(MySql())
    database.run("CREATE TABLE t (id CHAR(9) CHARACTER SET utf8mb3)", "INSERT INTO t VALUES ('a')")
    wire = start(standalone, sql_rule(database, "SELECT id FROM t WHERE id = :id")).wire()
    for number in range(9):
        assert wire.call(f"GET p:😀{number}").endswith((NIL, b"1267\r\n"))
    assert wire.call("GET p:a") == bulk("a")
    endless = sql_rule(database, "SELECT BENCHMARK(1000000000000, MD5(:id))")
    wire = start(standalone, endless.replace("30s", "1s")).wire()
    assert wire.call("GET p:b").startswith(b"-ERR forebay: the origin")
    eventually(lambda: "BENCHMARK" not in str(database.run("SHOW PROCESSLIST")))


def test_after_a_reload_loads_go_to_the_new_origin(standalone, start, keep, origin):
    sidecar, successor = start(standalone, RULE + origin.loader + PATIENT), keep(HttpOrigin())
    waiting, successor.version = sidecar.wire(), 2
    origin.may_answer.clear()
    waiting.send("GET p:1")
    eventually(lambda: origin.paths)
    sidecar.reconfigure(RULE + successor.loader + PATIENT)
    assert sidecar.wire().call("GET p:2") == bulk("2 v2")
    origin.may_answer.set()
    assert waiting.read() == bulk("1 v1")
    assert waiting.pipeline("DEL p:1", "GET p:1")[1] == bulk("1 v2")


def test_a_loaded_read_does_not_see_the_write_behind_it(upstream, start, origin):
    wire = start(upstream, RULE + origin.loader).wire()
    for number in range(20):
        replies = wire.pipeline(f"GET p:{number}", f"SET p:{number} mine", f"GET p:{number}")
        assert replies == [bulk(f"{number} v1"), OK, bulk("mine")]


def test_ids_that_the_origin_calls_malformed_do_not_open_the_breaker(standalone, start, origin):
    wire, origin.status = start(standalone, RULE + origin.loader).wire(), 400
    assert all(wire.call(f"GET p:{number}").endswith(b"status 400\r\n") for number in range(9))
    origin.status = 200
    assert wire.call("GET p:10") == bulk("10 v1")


def test_a_permit_is_given_back_if_the_key_was_set_before_it_came(standalone, start):
    wire = start(standalone, RULE + '[rule.origin]\nconcurrency = 1\ntimeout = "1h"').wire()
    for number in range(5):
        assert wire.pipeline(f"GET p:{number}", f"SET p:{number} 1") == [NIL, OK]
