"""A second delete removes the old value that a slow reader has put back."""

from support import eventually
from support.servers import Standalone
from support.wire import NIL, bulk

RULE = '[[rule]]\nprefix = "p:"\ngrace_for = "all"\nmax_staleness = "1h"\ndouble_delete = "1h"\n'


def test_a_delete_is_sent_again_with_the_removal_of_its_copy(upstream, start):
    sidecar = start(upstream, RULE.replace('delete = "1h"', 'delete = "500ms"'))
    wire, keys = sidecar.wire(), ["p:a", "p:b", "p:c"]
    deletes = ["DEL p:a plain", "UNLINK p:b", "MULTI", "DEL p:c", "EXEC"]
    wire.pipeline(*deletes, *(f"SET {key} old EX 600" for key in [*keys, "plain"]))
    eventually(lambda: wire.pipeline(*(f"MGET {key}" for key in keys)) == [b"*1\r\n" + NIL] * 3)
    eventually(lambda: wire.call("KEYS *") == b"*1\r\n" + bulk("plain"))
    eventually(lambda: sidecar.metric("second_deletes_total", outcome="sent") == 3)


def test_only_deletes_that_ran_are_repeated(standalone, start):
    sidecar = start(standalone, RULE)
    wire = sidecar.wire()
    wire.pipeline("MULTI", "DEL p:k", "DISCARD", "MULTI", "DEL p:k", "NOSUCH", "EXEC")
    wire.pipeline("WATCH w", "SET w 1", "MULTI", "DEL p:k", "EXEC")
    wire.pipeline("MULTI", "DEL p:k", "HSET p:k replaced 1", "EXEC")
    assert sidecar.metric("second_deletes_pending") == 0


def test_pending_deletes_are_bounded_and_are_sent_before_shutdown(standalone, start):
    sidecar = start(standalone, RULE)
    wire, keys = sidecar.wire(), [f"p:{number:01000}" for number in range(14_000)]
    wire.call("SELECT 3")
    wire.call(["DEL", *keys])
    eventually(lambda: sidecar.metric("second_deletes_total", outcome="early") > 1000)
    assert 12_000 < sidecar.metric("second_deletes_pending") < 13_000
    wire.call(["MSET", *(word for key in keys[-12_000:] for word in (key, "old"))])
    sidecar.process.terminate()
    assert sidecar.process.wait(60) == 0
    assert standalone.server.client.info("keyspace") == {}


def test_a_second_delete_waits_out_an_outage_and_the_loading_after_it(start, keep):
    upstream = keep(
        Standalone("--appendonly", "yes", "--appendfsync", "always", "--key-load-delay", "500")
    )
    sidecar = start(upstream, RULE.replace('delete = "1h"', 'delete = "1s"'))
    wire = sidecar.wire()
    upstream.server.run(
        "EVAL", "for n = 1, 3000 do redis.call('SET', n, ARGV[1]) end", 0, "x" * 999
    )
    wire.pipeline("DEL p:k", "SET p:k old")
    upstream.server.kill()
    wire.call("PING")
    eventually(lambda: sidecar.metric("upstream_up") == 0)
    upstream.server.start()
    eventually(lambda: sidecar.metric("second_deletes_total") == 1)
    assert upstream.server.client.get("p:k") is None
