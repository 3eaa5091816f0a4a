"""Upstream is down, frozen or cut off: clients get an error that says so, and then service."""

import pytest
import redis

from support import eventually
from support.relay import Relay
from support.servers import Cluster, Standalone
from support.wire import OK, bulk


@pytest.mark.parametrize("kind", [Standalone, Cluster])
def test_it_starts_without_upstream_names_the_cause_and_recovers(kind, start, keep):
    upstream = keep(kind())
    for server in upstream.servers:
        server.kill()
    sidecar = start(upstream)
    cause = f"cannot connect to 127.0.0.1:{upstream.servers[0].port}: Connection refused"
    for protocol in (2, 3):
        with pytest.raises(redis.RedisError, match=cause):
            sidecar.client(protocol=protocol).get("k")
    assert sidecar.http("/healthz") == "ok\n"
    assert cause in sidecar.http("/readyz")
    assert sidecar.metric("upstream_up") == 0
    wire = sidecar.wire()
    assert cause.encode() in wire.call("SET k 1")
    for server in upstream.servers:
        server.start()
    eventually(lambda: wire.call("MSET k 1 j 2 i 3") == OK)
    assert sidecar.client().get("k") == b"1"


def test_a_restart_of_upstream_leaves_nothing_cached(start, keep):
    upstream = keep(Standalone())
    sidecar = start(upstream, '[[rule]]\nprefix = "k"\nmax_staleness = "1h"\nrebuild_wait = "0s"')
    client, wire = sidecar.client(), sidecar.wire()
    client.set("k", 1)
    sidecar.warm(client, "GET", "k")
    upstream.server.kill()
    eventually(lambda: b"Connection refused" in wire.call("GET k"))
    upstream.server.start()
    eventually(lambda: wire.call("PING") == b"+PONG\r\n")
    assert client.get("k") is None


def test_a_write_is_not_sent_again_once_it_may_have_run(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    wire = start(relay).wire()
    assert wire.call("SET n 1") == OK
    relay.hold()
    wire.send("INCR n")
    eventually(lambda: standalone.direct("n").get("n") == b"2")
    relay.cut()
    assert b"the command may have run" in wire.read()
    assert wire.call("GET n") == bulk(2)


def test_a_read_survives_the_loss_of_its_link(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    wire = start(relay).wire()
    assert wire.call("SET k 1") == OK
    relay.hold()
    wire.send("GET k")
    eventually(lambda: standalone.calls("get") == 1)
    relay.cut()
    assert wire.read() == bulk(1)


def test_the_reply_of_a_client_that_left_reaches_nobody(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay)
    leaver, stayer = sidecar.wire(), sidecar.wire()
    assert leaver.call("MSET a 1 b 2") == OK
    relay.hold()
    leaver.send("GET a")
    eventually(lambda: standalone.calls("get") == 1)
    leaver.close()
    stayer.send("GET b")
    relay.release()
    assert stayer.read() == bulk(2)


def test_a_late_reply_reaches_nobody_after_its_deadline(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, 'timeout = "1s"')
    first, second = sidecar.wire(), sidecar.wire()
    assert first.call("SET b 2") == OK
    relay.hold()
    assert b"did not answer within 1 s" in first.call("EVAL return{1,2,3} 0")
    relay.release()
    eventually(lambda: (reply := second.call("GET b")) == bulk(2) or b"forebay" not in reply)
    assert second.call("GET b") == bulk(2)


def test_a_script_that_returns_a_redirect_is_not_run_again(upstream, start):
    wire = start(upstream).wire()
    here = f"127.0.0.1:{upstream.owner('n').port}"
    script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])"
    errors = [f"MOVED 1 {here}", f"MOVED 99999 {here}", f"MOVED 3432 {here}", f"ASK 3432 {here}"]
    for error in [*errors, "TRYAGAIN Multiple keys request during rehashing of slot"]:
        assert wire.call(["EVAL", script, 1, "n", error]) == f"-{error}\r\n".encode()
    assert wire.call("GET n") == bulk(5)
