"""State belongs to one client, though links are shared and reused."""

import pytest

from support import eventually
from support.relay import Relay
from support.servers import Server, Standalone
from support.wire import NIL, OK, QUEUED, bulk, decode

PONG = b"+PONG\r\n"


def connections_opened(upstream):
    return sum(s.client.info("stats")["total_connections_received"] for s in upstream.servers)


def test_a_database_is_one_clients_choice_and_survives_its_link(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay)
    first, second = sidecar.wire(), sidecar.wire()
    assert first.pipeline("SELECT 9", "SET k 9") == [OK, OK]
    assert second.call("GET k") == NIL
    relay.cut()
    eventually(lambda: first.call("GET k") == bulk(9))
    replies = second.pipeline("MULTI", "SET k 0", "SELECT 9", "GET k", "EXEC", "GET k")
    assert replies[-2:] == [b"*3\r\n" + OK + OK + bulk(9), bulk(9)]
    assert sidecar.wire().pipeline("WATCH k", "GET k") == [OK, bulk(0)]


def test_a_cluster_refuses_another_database(cluster, start):
    wire = start(cluster).wire()
    assert wire.call("SELECT 9") == b"-" + _error_of(cluster.servers[0], "SELECT", 9) + b"\r\n"
    assert wire.call("SET k 1") == OK


def _error_of(server, *words):
    with pytest.raises(Exception, match=r"(?i)select|db") as caught:
        server.run(*words)
    return b"ERR " + str(caught.value).encode()


def test_names_and_ids_are_per_client_and_links_are_not_listed(upstream, start):
    sidecar = start(upstream)
    first, second = (sidecar.client(client_name=n, single_connection_client=True) for n in "ab")
    assert (first.client_getname(), second.client_getname()) == ("a", "b")
    assert first.client_info()["id"] == first.client_id() != second.client_id()
    listed = {each["name"]: each for each in first.client_list()}
    assert listed.keys() <= {"a", "b", ""}
    assert listed["b"]["addr"] == second.client_info()["addr"]
    assert not {"a", "b"} & {each["name"] for each in upstream.servers[0].client.client_list()}


def test_client_kill_ends_that_client_only(upstream, start):
    sidecar = start(upstream)
    killer, by_id, by_address = (sidecar.wire() for _ in range(3))
    assert killer.call(["CLIENT", "KILL", "ID", decode(by_id.call("CLIENT ID"))]) == b":1\r\n"
    by_address.call("PING")
    address = "{}:{}".format(*by_address.socket.getsockname())
    assert killer.call(f"CLIENT KILL {address}") == OK
    assert by_id.read_to_end() == by_address.read_to_end() == b""
    assert killer.call(f"CLIENT KILL {address}") == b"-ERR No such client\r\n"


def test_what_a_client_leaves_behind_does_not_reach_the_next(upstream, start):
    sidecar = start(upstream)
    for leftovers in (
        ["WATCH k"],
        ["MULTI", "SET k queued"],
        ["SUBSCRIBE c"],
        ["CLIENT TRACKING ON", "GET k"],
        ["CLIENT NO-EVICT ON"],
        ["MONITOR"],
    ):
        for protocol in (2, 3):
            leaver = sidecar.wire(protocol)
            for command in leftovers:
                leaver.call(command)
            leaver.close()
            eventually(lambda: sidecar.metric("clients") == 0)
            heir = sidecar.wire(protocol)
            assert heir.call("WATCH {k}other") == OK
            upstream.direct("k").set("k", 1)
            upstream.direct("k").publish("c", "news")
            replies = heir.pipeline("MULTI", "GET k", "EXEC", "PING")
            assert replies == [OK, QUEUED, b"*1\r\n" + bulk(1), PONG], leftovers
            heir.close()
            flags = [each["flags"] for s in upstream.servers for each in s.client.client_list()]
            assert not any("e" in each for each in flags)


def test_dedicated_links_are_reused(upstream, start):
    sidecar = start(upstream)

    def use_them():
        wire = sidecar.wire()
        for command in ("WATCH k", "MULTI", "RPUSH k 1", "EXEC", "BLPOP k 0", "SUBSCRIBE c"):
            assert not wire.call(command).startswith(b"-")
        wire.close()

    use_them()
    before = connections_opened(upstream)
    for _ in range(100):
        use_them()
    assert connections_opened(upstream) - before < 15


def test_a_blocked_client_holds_up_nobody_and_outlasts_the_deadline(upstream, start):
    sidecar = start(upstream, 'timeout = "1s"')
    blocked, forever, other = (sidecar.wire() for _ in range(3))
    forever.send("XREAD BLOCK 0 STREAMS s $", "PING")
    blocked.send("BLPOP q 1.5")
    assert other.call("SET q2 1") == OK
    assert blocked.read() == b"*-1\r\n"
    other.call("XADD s 1-1 f v")
    assert decode(forever.read()) == [[b"s", [[b"1-1", [b"f", b"v"]]]]]
    assert forever.read() == PONG


def blocked_clients(upstream):
    return sum(server.client.info("clients")["blocked_clients"] for server in upstream.servers)


@pytest.mark.parametrize("behind", [1, 3_000_000])
def test_a_blocked_client_that_leaves_takes_nothing(upstream, start, behind):
    wire = start(upstream).wire()
    wire.send("BLPOP q 0", ["SET", "after", "x" * behind])
    eventually(lambda: blocked_clients(upstream) == 1)
    wire.close()
    eventually(lambda: blocked_clients(upstream) == 0)
    upstream.direct("q").rpush("q", "job")
    assert upstream.direct("q").llen("q") == 1
    assert not upstream.direct("after").exists("after")


def test_client_unblock_takes_the_id_that_the_client_was_told(upstream, start):
    sidecar = start(upstream)
    blocked, other = sidecar.wire(), sidecar.wire()
    number = decode(blocked.call("CLIENT ID"))
    blocked.send("BLPOP q 0")
    eventually(lambda: other.call(f"CLIENT UNBLOCK {number} ERROR") == b":1\r\n")
    assert blocked.read().startswith(b"-UNBLOCKED")


def test_a_pause_can_be_ended_though_a_write_is_stuck_in_it(upstream, start):
    sidecar = start(upstream, 'timeout = "30s"')
    writer, operator = sidecar.wire(), sidecar.wire()
    assert operator.call("CLIENT PAUSE 20000 WRITE") == OK
    writer.send("SET k 1")
    eventually(lambda: blocked_clients(upstream) == 1)
    operator.socket.settimeout(10)
    assert operator.call("CLIENT UNPAUSE") == OK
    assert writer.read() == OK


def test_wait_counts_only_replicas_that_have_the_clients_write(start, keep):
    primary = keep(Standalone())
    replica = keep(Server("--replicaof", "127.0.0.1", str(primary.server.port)))
    wire = start(primary).wire()
    eventually(lambda: wire.pipeline("SET k 1", "WAIT 1 100") == [OK, b":1\r\n"])
    replica.freeze()
    assert wire.pipeline("SET k 2", "WAIT 1 100") == [OK, b":0\r\n"]
    replica.thaw()
    assert wire.pipeline("WAIT 1 0", "DBSIZE") == [b":1\r\n", b":1\r\n"]
    assert replica.client.get("k") == b"2"


def test_a_command_that_upstream_hangs_up_on_harms_nobody_else(start, keep):
    upstream = keep(Standalone("--proto-max-bulk-len", "1mb"))
    sidecar = start(upstream)
    bystander = sidecar.wire()
    bystander.call("PING")
    links = {each["id"] for each in upstream.server.client.client_list()}
    assert sidecar.wire().call(["SET", "k", "x" * 2**21]).startswith(b"-ERR")
    assert links <= {each["id"] for each in upstream.server.client.client_list()}


def test_replication_commands_get_a_clear_error(upstream, start):
    wire = start(upstream).wire()
    for command in ("SYNC", "PSYNC ? -1", "REPLCONF ACK 0", "REPLICAOF NO ONE", "SCRIPT DEBUG YES"):
        assert b"cannot go through a proxy" in wire.call(command)
    assert wire.call("PING") == PONG


def test_every_command_of_the_server_gets_an_answer_and_leaves_the_link_in_step(keep, start):
    upstream = keep(Standalone())
    sidecar = start(upstream)
    bystander = sidecar.wire()
    refused = set()
    for name in sorted(upstream.server.run("COMMAND", "LIST")):
        if name in (b"shutdown", b"post", b"host:", b"quit"):
            continue
        words = name.split(b"|")
        arity = abs(upstream.server.run("COMMAND", "INFO", name)[0][1])
        wire = sidecar.wire()
        wire.send([*words, *[b"0.01"] * (arity - len(words))], "RESET")
        if any(b"forebay:" in reply[:20] for reply in list(iter(wire.read, b"+RESET\r\n"))):
            refused.add(name.decode())
        wire.close()
        assert bystander.call(["ECHO", name]) == bulk(name)
    listed = "sync psync replconf replicaof slaveof failover script|debug client|import-source"
    assert refused <= set(listed.split())


def test_a_client_that_leaves_during_wait_blocks_nobody(standalone, start):
    sidecar = start(standalone)
    bystander = sidecar.wire()
    for number in range(1, 100):
        leaver = sidecar.wire()
        assert leaver.call("SET k 1") == OK
        leaver.send("WAIT 5 0")
        leaver.close()
        assert decode(bystander.call("INCR n")) == number
