"""Some managed servers refuse tracking, INFO or COMMAND. That may cost speed, and nothing else."""

import pytest

from support.servers import Cluster, Standalone
from support.wire import NIL, OK, bulk, decode

RULE = (
    '[[rule]]\nprefix = "p:"\nbloom = true\njitter = "0%"\ngrace_for = "all"\nmax_staleness = "1h"'
)


@pytest.fixture(scope="module", params=[Standalone, Cluster])
def managed(request):
    with request.param() as upstream:
        upstream.plain_url = upstream.url
        yield upstream


@pytest.mark.parametrize("denied", ["client|tracking", "info", "command", "client info command"])
def test_the_proxy_stays_correct(managed, start, denied):
    managed.reset()
    rights = ["reset", "on", ">pw", "~*", "&*", "+@all", *(f"-{name}" for name in denied.split())]
    managed.on_each("ACL", "SETUSER", "app", *rights)
    managed.url = managed.plain_url.replace("//", "//app:pw@")
    sidecar = start(managed, RULE)
    wire, other = sidecar.wire(), sidecar.wire()
    for number in range(20):
        managed.direct("k").set("k", number)
        assert [wire.call("GET k") for _ in range(10)] == [bulk(number)] * 10
    assert wire.call("SET p:n 0") == OK
    for number in range(1, 20):
        assert decode(wire.call("INCR p:n")) == number
        assert [other.call("GET p:n") for _ in range(10)] == [bulk(number)] * 10
    for key in "abcd":
        replies = wire.pipeline(f"BITOP NOT {{{key}}}x {key}", f"RPUSH {key} 1", f"BLPOP {key} 0")
        assert decode(replies[-1]) == [key.encode(), b"1"]
    assert wire.pipeline("MSET a 1 b 2", "MULTI", "INCR a", "EXEC")[-1] == b"*1\r\n:2\r\n"
    assert decode(wire.call("MGET a b")) == [b"2", b"2"]
    wire.pipeline("SET p:k old PX 100", "GETDEL p:k")
    assert wire.pipeline("BLPOP none 0.15", "GET p:k", "GET p:k")[1:] == [NIL, NIL]
    if denied.startswith("client"):
        assert sidecar.hits() == 0
        assert sidecar.metric("tracking_refused") == 1
        assert "refuses tracking" in sidecar.log()
    if denied != "command":
        assert sidecar.metric("bloom_ready") == 0
