"""What clients send on connect, and what they need back."""

import re

import pytest

from support.servers import Cluster, Sentinel, Standalone, free_port
from support.wire import NIL, OK, bulk, decode

MAINT = "CLIENT MAINT_NOTIFICATIONS ON moving-endpoint-type none"
SETINFO = ["CLIENT SETINFO LIB-NAME library", "CLIENT SETINFO LIB-VER 1.0"]
HELLO = "HELLO 3 AUTH default pw"
TOKEN = bytes(range(240, 256))

# These clients are not run here: their handshakes are replayed, pipelined as they send them.
HANDSHAKES = {
    "Lettuce": [[HELLO + " SETNAME app"], ["SELECT 0"], [*SETINFO, MAINT]],
    "Jedis": [[HELLO], ["CLIENT SETNAME app", *SETINFO], ["SELECT 0"]],
    "go-redis": [[HELLO + " SETNAME app"], ["SELECT 0", "CLIENT SETNAME app"], [MAINT], SETINFO],
    "StackExchange.Redis": [
        [
            "AUTH pw",
            "HELLO 3",
            "CLIENT SETNAME app",
            *SETINFO,
            "CLIENT ID",
            "CONFIG GET timeout",
            "CONFIG GET replica-read-only",
            "CONFIG GET databases",
            "SENTINEL MASTERS",
            "INFO replication",
            "INFO server",
            "CLUSTER NODES",
            "GET __Booksleeve_TieBreak",
            ["ECHO", TOKEN],
        ],
        ["SUBSCRIBE __Booksleeve_MasterChanged"],
    ],
}


@pytest.fixture(scope="module", params=[Standalone, Cluster])
def locked(request):
    with request.param(password="pw") as upstream:
        yield upstream


def check(command, reply, upstream):
    if command == ["ECHO", TOKEN]:
        assert reply == bulk(TOKEN)
    elif command.startswith("HELLO"):
        hello = decode(reply)
        assert (hello[b"proto"], hello[b"mode"], hello[b"role"]) == (3, b"standalone", b"master")
        assert isinstance(hello[b"id"], int)
        assert re.fullmatch(rb"\d+\.\d+\.\d+", hello[b"version"])
    elif command == "INFO server":
        assert re.search(rb"\r\nredis_version:\d+\.\d+\.\d+\r\n", reply)
        assert b"_mode:standalone\r\n" in reply
    elif command == "INFO replication":
        assert b"\r\nrole:master\r\n" in reply
    elif command == MAINT:
        assert reply.startswith(b"-ERR unknown subcommand")
    else:
        refused = ["SENTINEL MASTERS"] + ([] if upstream.clustered else ["CLUSTER NODES"])
        assert reply.startswith(b"-") == (command in refused), (command, reply)


@pytest.mark.parametrize("client", HANDSHAKES)
def test_a_replayed_handshake_gets_what_its_client_needs(locked, start, client):
    wire = start(locked).wire()
    for pipeline in HANDSHAKES[client]:
        for command, reply in zip(pipeline, wire.pipeline(*pipeline), strict=True):
            check(command, reply, locked)
    assert wire.pipeline("CLIENT GETNAME", "MSET a 1 b 2", "GET b") == [bulk("app"), OK, bulk(2)]


def test_nothing_works_before_a_login_and_refusals_leave_the_connection_usable(locked, start):
    sidecar = start(locked)
    insider, wire = sidecar.client(password="pw"), sidecar.wire()
    insider.set("k", 1)
    sidecar.warm(insider, "GET", "k")
    for command in ("GET k", "HELLO 3", "CLIENT LIST", "CLIENT ID", "FOREBAY STATS", "MULTI"):
        assert wire.call(command).startswith(b"-NOAUTH"), command
    assert wire.call("HELLO 3 AUTH default wrong").startswith(b"-WRONGPASS")
    assert wire.call("AUTH wrong").startswith(b"-WRONGPASS")
    assert wire.call("HELLO 4").startswith(b"-NOPROTO")
    assert wire.pipeline("AUTH pw", "GET k", "GET none", "RESET") == [
        OK,
        bulk(1),
        NIL,
        b"+RESET\r\n",
    ]
    assert wire.call("GET k").startswith(b"-NOAUTH")


def test_a_sidecar_can_hold_the_password_and_choose_the_database(start, keep):
    upstream = keep(Standalone(password="pw"))
    upstream.url = upstream.url.replace("//", "//:pw@") + "/10"
    assert start(upstream).client().set("k", 1)
    assert list(upstream.server.client.info("keyspace")) == ["db10"]
    upstream.url = upstream.url.replace(":pw@", ":mistaken@")
    sidecar = start(upstream)
    assert b"WRONGPASS" in sidecar.wire().call("SET k 2")
    assert "mistaken" not in sidecar.log()


def test_configuration_commands_reach_upstream(upstream, start):
    client = start(upstream).client()
    try:
        client.config_set("slowlog-max-len", 77)
        assert client.config_get("slowlog-max-len") == {"slowlog-max-len": "77"}
        assert {each[1] for each in upstream.on_each("CONFIG", "GET", "slowlog-max-len")} == {b"77"}
    finally:
        client.config_set("slowlog-max-len", 128)


def test_a_permission_revoked_through_the_sidecar_ends_local_answers(upstream, start):
    sidecar = start(upstream, "", "--cache-prefix", "k")
    operator, wire = sidecar.wire(), sidecar.wire()
    assert operator.pipeline("SET k 1", "ACL SETUSER u on >pw ~* +@all") == [OK, OK]
    sidecar.warm(sidecar.client(username="u", password="pw"), "GET", "k")
    assert wire.pipeline("AUTH u pw", "GET k") == [OK, bulk(1)]
    assert operator.call("ACL SETUSER u resetkeys") == OK
    assert wire.call("GET k").startswith(b"-NOPERM")
    assert operator.call("ACL DELUSER u") == b":1\r\n"


def test_a_client_can_log_in_to_a_primary_behind_sentinel(start, keep):
    sentinel = keep(Sentinel())
    sentinel.primary.client.config_set("requirepass", "pw")
    assert start(sentinel).client(password="pw").set("k", 1)


def test_a_client_can_log_in_though_the_first_seed_is_down(start, keep):
    cluster = keep(Cluster(password="pw"))
    cluster.url = f"redis://127.0.0.1:{free_port()},{cluster.url}"
    assert start(cluster).client(password="pw").mset({"a": 1, "b": 2})
