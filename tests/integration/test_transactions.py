import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import eventually
from support.relay import Relay
from support.servers import Standalone, slot
from support.wire import OK, QUEUED, Wire, bulk, decode

RULE = '[[rule]]\nprefix = "p:"'
ABORTED = b"*-1\r\n"


@pytest.mark.parametrize("config", ["", RULE], ids=["no rule", "rule"])
def test_watch_loses_no_update(upstream, start, config):
    sidecar = start(upstream, config)
    client = sidecar.client()
    client.set("p:n", 0)
    sidecar.warm(client, "GET", "p:n")

    def add_one(pipeline):
        value = int(pipeline.get("p:n"))
        pipeline.multi()
        pipeline.set("p:n", value + 1)

    writers = [client, client, client, upstream.direct("p:n")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writers[n % 4].transaction(add_one, "p:n"), range(400)))
    assert upstream.direct("p:n").get("p:n") == b"400"


def test_a_watch_whose_link_was_lost_fails_the_transaction(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    wire = start(relay).wire()
    assert wire.call("WATCH k") == OK
    relay.cut()
    assert wire.call("GET other") == b"$-1\r\n"
    assert wire.pipeline("MULTI", "SET k 1", "EXEC") == [OK, QUEUED, ABORTED]


@pytest.mark.parametrize("knows", [False, True], ids=["redirected", "already known"])
def test_a_watch_whose_slot_has_moved_fails_the_transaction(cluster, start, knows):
    sidecar = start(cluster)
    wire = sidecar.wire()
    assert wire.call("WATCH w") == OK
    cluster.move(slot("w"), cluster.other_than(cluster.owner("w")))
    cluster.direct("w").set("w", "theirs")
    if knows:
        assert sidecar.wire().call("GET w") == bulk("theirs")
    assert wire.pipeline("MULTI", "SET w mine", "EXEC") == [OK, QUEUED, ABORTED]
    assert wire.pipeline("WATCH w", "MULTI", "GET w", "EXEC")[3] == b"*1\r\n" + bulk("theirs")


def test_a_transaction_across_slots_runs_nothing(cluster, start):
    wire = start(cluster, RULE).wire()
    for commands in (
        ["MULTI", "SET a 1", "SET b 1", "EXEC"],
        ["MULTI", "SET p:a 1", "SET b 1", "EXEC"],
        ["MULTI", "INCR p:a", "INCR p:b", "EXEC"],
        ["WATCH p:a", "MULTI", "SET p:a 1", "SET p:b 1", "EXEC"],
        ["WATCH a", "MULTI", "SET b 1", "EXEC"],
        ["MULTI", "SET a 1", "FLUSHALL", "EXEC"],
        ["WATCH a b"],
    ):
        assert wire.pipeline(*commands)[-1].startswith(b"-CROSSSLOT"), commands
        assert [wire.call(command) for command in commands][-1].startswith(b"-CROSSSLOT")
    assert wire.call("DBSIZE") == b":0\r\n"


@pytest.mark.parametrize("pipelined", [True, False])
def test_a_batch_of_cache_writes_is_split(cluster, start, pipelined):
    wire = start(cluster, RULE).wire()
    commands = ["MULTI", "MSET p:a 1 p:b 2 p:c 3", "EXPIRE p:a 600", "SETEX p:d 600 4"]
    commands += ["DEL p:b p:c p:none", "EXEC"]
    replies = wire.pipeline(*commands) if pipelined else list(map(wire.call, commands))
    assert replies[:-1] == [OK, *[QUEUED] * 4]
    assert decode(replies[-1]) == [b"OK", 1, b"OK", 2]
    assert decode(wire.call("MGET p:a p:b p:c p:d")) == [b"1", None, None, b"4"]
    assert 590 < cluster.direct("p:a").ttl("p:a") <= 660


def test_a_client_that_waits_for_each_reply_gets_the_verdict_of_redis(start, keep):
    upstream = keep(Standalone())
    upstream.server.run("ACL", "SETUSER", "some", "on", ">pw", "~a", "+@all")
    upstream.server.run("ACL", "SETUSER", "plain", "on", ">pw", "~*", "+@all", "-multi")
    wire = start(upstream).wire()
    replies = list(map(wire.call, ["AUTH some pw", "MULTI", "INCR a", "INCR b", "EXEC"]))
    assert [reply[:7] for reply in replies[1:]] == [OK, QUEUED[:7], b"-NOPERM", b"-EXECAB"]
    replies = list(map(wire.call, ["AUTH plain pw", "MULTI", "INCR a"]))
    assert [reply[:7] for reply in replies[1:]] == [b"-NOPERM", b":1\r\n"]


def test_a_long_transaction_works(upstream, start):
    pipeline = start(upstream).client().pipeline()
    for _ in range(30_000):
        pipeline.incr("n")
    assert pipeline.execute() == list(range(1, 30_001))


@pytest.mark.parametrize("full_before", ["WATCH", "MULTI"])
def test_no_update_is_lost_when_upstream_takes_no_more_links(start, keep, full_before):
    upstream = keep(Standalone())
    wire, direct = start(upstream).wire(), upstream.server.client
    assert wire.call("SET n 10") == OK
    eventually(lambda: len(direct.client_list()) >= 3)  # the probe has its link too
    if full_before == "MULTI":
        assert wire.call("WATCH n") == OK
    direct.config_set("maxclients", 1)
    if full_before == "WATCH":
        assert wire.call("WATCH n").startswith(b"-ERR")
    direct.set("n", 500)
    assert list(map(wire.call, ["MULTI", "SET n 11", "EXEC"])) == [OK, QUEUED, ABORTED]
    assert direct.get("n") == b"500"


def test_a_login_inside_a_transaction_acts_as_in_redis(start, keep):
    upstream = keep(Standalone())
    upstream.server.run("ACL", "SETUSER", "reader", "on", ">pw", "%R~*", "+@all")
    sidecar = start(upstream)
    commands = ["MULTI", "AUTH reader pw", "SET k 1", "EXEC", "ACL WHOAMI"]
    direct = Wire(upstream.server.port)
    assert sidecar.wire().pipeline(*commands) == direct.pipeline(*commands)
    direct.close()
    assert sidecar.wire().pipeline("WATCH k", "ACL WHOAMI")[1] == bulk("default")


def test_tracking_that_would_miss_a_transactions_reads_is_refused(upstream, start):
    replies = start(upstream).wire(3).pipeline("MULTI", "CLIENT TRACKING ON", "GET k", "EXEC")
    assert replies[3].startswith(b"-")


def test_a_script_can_be_loaded_and_run_in_one_transaction(upstream, start):
    sha = hashlib.sha1(b"return 77").hexdigest()
    commands = ["MULTI", ["SCRIPT", "LOAD", "return 77"], f"EVALSHA {sha} 1 a", "EXEC"]
    assert decode(start(upstream).wire().pipeline(*commands)[3]) == [sha.encode(), 77]
