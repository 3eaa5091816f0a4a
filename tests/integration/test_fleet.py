"""A fleet rebuilds a key once."""

import subprocess
import sys
import time

import pytest

from support import eventually
from support.programs import PYTHON, node, run
from support.servers import Standalone
from support.stampede import Crowd
from support.wire import NIL, OK, bulk

# A loaded machine must not turn a wait into a timeout. `bench.fleet` has the defaults.
RULE = '[[rule]]\nprefix = "p:"\nrebuild_wait = "1m"\nlease = "1m"\n'


@pytest.fixture
def fleet(upstream, start):
    return [start(upstream, RULE) for _ in range(3)]


def total(fleet, outcome):
    return sum(sidecar.events(outcome) for sidecar in fleet)


def clients_of(fleet, each=50):
    return [sidecar.client() for sidecar in fleet for _ in range(each)]


@pytest.mark.slow
def test_150_clients_cause_one_query_on_expiry_on_a_cold_start_and_after_a_delete(fleet):
    clients = clients_of(fleet)
    crowd = Crowd(clients, "p:expires")
    crowd.see_an_expiry()
    assert (len(crowd.queries), total(fleet, "waited")) == (1, 0)

    crowd = Crowd(clients, "p:cold")
    assert (crowd.rush(), len(crowd.queries)) == ([b"new"] * 150, 1)

    clients[0].set("p:cold", "deleted", ex=600)
    for sidecar in fleet:
        sidecar.warm(sidecar.client(), "GET", "p:cold")
    clients[0].delete("p:cold")
    assert (crowd.rush(), len(crowd.queries)) == ([b"new"] * 150, 2)


@pytest.mark.slow
def test_a_killed_rebuilder_has_one_successor(fleet):
    program = f"import redis; c = redis.Redis(port={fleet[0].port}); print(c.get('p:k')); input()"
    command = [sys.executable, "-uc", program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rebuilder:
        assert rebuilder.stdout.readline() == b"None\n"
        crowd = Crowd(clients_of(fleet))
        with crowd.browsing():
            eventually(lambda: total(fleet, "waited") == 150)
            rebuilder.kill()
            eventually(lambda: all(crowd.seen))
    assert (len(crowd.queries), total(fleet, "abandoned")) == (1, 1)


def test_the_lease_of_a_killed_sidecar_runs_out_and_has_one_successor(standalone, start):
    doomed, *fleet = [start(standalone, RULE.replace('se = "1m"', 'se = "1s"')) for _ in range(3)]
    assert doomed.wire().call("GET p:k") == NIL
    doomed.process.kill()
    doomed.process.wait()
    crowd = Crowd(clients_of(fleet, 10))
    assert (crowd.rush(), len(crowd.queries)) == ([b"new"] * 20, 1)


@pytest.mark.parametrize("writer", ["sidecar", "direct"])
def test_waiters_elsewhere_are_woken_by_the_write_and_do_not_poll(upstream, start, writer):
    first, second = start(upstream, RULE), start(upstream, RULE)
    holder, waiter = first.wire(), second.wire()
    assert holder.call("GET p:k") == NIL
    waiter.send("GET p:k")
    eventually(lambda: second.events("waited"))

    def is_quiet():
        before = upstream.calls("get")
        time.sleep(0.3)
        return upstream.calls("get") == before

    eventually(is_quiet)
    (first.client() if writer == "sidecar" else upstream.direct("p:k")).set("p:k", "new")
    assert waiter.read() == bulk("new")


@pytest.mark.slow
def test_a_pool_of_200_threads_causes_two_queries_at_most(standalone, start):
    pool = start(standalone, RULE).client(max_connections=200)
    crowd = Crowd([pool] * 200, "p:cold")
    assert crowd.rush() == [b"new"] * 200
    assert len(crowd.queries) in (1, 2)
    crowd = Crowd([pool] * 200, "p:expires")
    crowd.see_an_expiry()
    assert len(crowd.queries) == 1


@pytest.mark.slow
def test_a_busy_multiplexed_connection_causes_two_queries_at_most(upstream, start):
    result = run([*node("ioredis", "ioredis_stampede.js"), str(start(upstream, RULE).port)])
    queries = [int(count) for count in result.stdout.split()]
    assert len(queries) == 9, result.stderr
    assert set(queries) <= {1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("sidecars", [1, 3])
def test_only_pipelines_that_wait_for_each_others_leases_are_freed(standalone, start, sidecars):
    fleet = [
        start(standalone, RULE.replace('wait = "1m"', 'wait = "10s"')) for _ in range(sidecars)
    ]
    one, other, bystander, keeper = (fleet[place % sidecars].wire() for place in range(4))
    assert keeper.call("GET p:gate") == NIL
    one.send("GET p:gate", "GET p:a")
    other.send("GET p:gate", "GET p:b")
    eventually(lambda: total(fleet, "leased") == 3)
    bystander.send("GET p:its-own", "GET p:a", "GET p:b")
    one.send("GET p:b")
    other.send("GET p:a")
    eventually(lambda: total(fleet, "waited") == 6)
    assert keeper.call("SET p:gate open") == OK
    for wire in (one, other):
        assert [wire.read() for _ in range(3)] == [bulk("open"), NIL, NIL]
    time.sleep(0.1)  # the bystander's turn would have come too
    one.pipeline("SET p:a new", "SET p:b new")
    assert [bystander.read() for _ in range(3)] == [NIL, bulk("new"), bulk("new")]
    assert total(fleet, "timed_out") == 0


def test_the_rebuilders_set_is_read_behind_many_long_local_answers(standalone, start):
    sidecar, page = start(standalone, RULE), "x" * 100_000
    wire = sidecar.wire()
    assert wire.call(["SET", "p:page", page]) == OK
    sidecar.warm(sidecar.client(), "GET", "p:page")
    assert wire.pipeline("GET p:k", "GET p:k") == [NIL, NIL]
    wire.send("GET p:k")
    eventually(lambda: sidecar.events("waited"))
    wire.send(*["GET p:page"] * 200, "SET p:k new")
    assert [wire.read() for _ in range(202)] == [bulk("new"), *[bulk(page)] * 200, OK]


def test_a_hot_key_that_is_often_written_elsewhere_gets_its_copy_again(standalone, start):
    reader, direct = start(standalone, RULE).wire(), standalone.server.client
    for number in range(1500):  # so that the next hundreds of reads do not track it
        direct.set("p:k", number, ex=50)
        reader.call("GET p:k")
    direct.set("p:k", "last", ex=50)
    time.sleep(1)
    assert {reader.call("GET p:k") for _ in range(10)} == {bulk("last")}
    eventually(lambda: direct.hget("forebay:rebuild:p:k", "value") == b"last")


def test_a_sliding_expiry_does_not_copy_the_key_on_every_read(standalone, start):
    wire = start(standalone, RULE).wire()
    wire.call("SET p:k value EX 600")
    before = standalone.calls("eval")
    for _ in range(500):
        assert (wire.call("GET p:k"), wire.call("EXPIRE p:k 600")) == (bulk("value"), b":1\r\n")
    assert standalone.calls("eval") - before < 100


def test_patterns_that_leases_do_not_help_lose_one_wait_at_most(standalone, start):
    sidecar = start(standalone, RULE.replace('wait = "1m"', 'wait = "200ms"'))
    wire, other = sidecar.wire(), sidecar.wire()
    assert [wire.call("GET p:checked"), wire.call("GET p:checked")] == [NIL, NIL]
    assert wire.call("SET p:checked 1") == OK
    assert sidecar.events("waited") == 0

    wire.send(*["GET p:repeated"] * 20)
    assert [wire.read() for _ in range(2)] == [NIL, NIL]
    eventually(lambda: sidecar.events("timed_out"))
    assert sidecar.events("waited") == 18  # all began before the first ended
    assert [wire.read() for _ in range(18)] == [NIL] * 18

    for _ in range(50):
        assert wire.call("GET p:never") == other.call("GET p:never") == NIL
    assert sidecar.events("waited") == 19


@pytest.mark.slow
@pytest.mark.parametrize("opted_in", [True, False])
def test_a_rule_can_protect_djangos_get_or_set(standalone, start, opted_in):
    rule = RULE.replace("p:", ":1:") + f'grace_for = "all"\nfills_with_nx = {str(opted_in).lower()}'
    sidecar = start(standalone, rule)
    result = run([*PYTHON, "django_stampede", str(sidecar.port)])
    assert result.stdout == "1 query\ndone\n", result.stderr
    sets = [sidecar.metric(f"sets{kind}_total") for kind in ("", "_jittered", "_copied")]
    assert sets == [1, opted_in, opted_in]


@pytest.mark.parametrize("trouble", ["acl", "memory"])
def test_commands_succeed_when_upstream_refuses_forebays_own_keys(start, keep, trouble):
    upstream = keep(Standalone())
    server = upstream.server
    if trouble == "acl":
        server.run("ACL", "SETUSER", "app", "on", ">pw", "~p:*", "+@all")
        upstream.url = upstream.url.replace("//", "//app:pw@")
    sidecar = start(upstream, RULE + 'grace_for = "all"')
    holder, waiter = sidecar.wire(), sidecar.wire()
    assert holder.call("SET p:small 1 EX 60") == OK
    if trouble == "memory":
        room = server.client.info("memory")["used_memory"] + 1_000_000
        server.run("CONFIG", "SET", "maxmemory", room)
        assert holder.call("SETRANGE p:ballast 2000000 x") == b":2000001\r\n"
        assert holder.call("SET p:k 1").startswith(b"-OOM")
    assert holder.pipeline("DEL p:small", "GET p:k") == [b":1\r\n", NIL]
    waiter.send("GET p:k")
    eventually(lambda: sidecar.events("waited"))
    assert holder.pipeline("DEL p:ballast", "SET p:k new EX 60")[1] == OK
    assert waiter.read() == bulk("new")
    assert (sidecar.metric("companion_refusals_total") > 0) == (trouble == "acl")


def test_locks_and_counters_under_a_rule_keep_their_replies_and_ttls(upstream, start):
    rule = RULE + 'grace_for = "all"\njitter = "1h"'
    one, other = [start(upstream, rule).client() for _ in range(2)]
    for number in range(1, 30):
        began = time.time()
        assert one.set("p:lock", number, nx=True, px=60_000) is True
        assert other.set("p:lock", 0, nx=True, px=60_000) is None
        assert (one.incr("p:count"), other.expire("p:count", 60)) == (number, True)
        assert one.pipeline().incr("p:batch").expire("p:batch", 60).execute() == [number, True]
        for key in ("p:lock", "p:count", "p:batch"):
            assert began - 0.002 <= upstream.direct(key).pexpiretime(key) / 1000 - 60
            assert upstream.direct(key).pexpiretime(key) / 1000 - 60 <= time.time()
            assert one.get(key) == b"%d" % number
        assert one.delete("p:lock") == 1
