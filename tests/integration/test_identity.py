"""Nobody gets through Forebay what upstream would refuse them."""

import time
import urllib.error

import pytest

from support import eventually
from support.load import Load
from support.servers import Cluster, Standalone
from support.wire import NIL, OK, bulk

RULES = """
[cache]
max_age = "1s"
[[rule]]
prefix = "a:"
bloom = true
grace_for = "all"
stale_if_error = "1m"
lease = "1m"
rebuild_wait = "1m"
"""


def logged_in(sidecar, user):
    wire = sidecar.wire()
    assert wire.call(f"AUTH {user} pw") == OK
    return wire


@pytest.mark.parametrize("kind", [Standalone, Cluster])
@pytest.mark.parametrize("first", ["a", "b"])
def test_two_users_cannot_obtain_each_others_keys(start, keep, kind, first):
    upstream = keep(kind())
    for user in "ab":
        keys = [f"~{user}:*", f"~forebay:rebuild:{user}:*", f"~forebay:rebuild:{{*}}{user}:*"]
        upstream.on_each("ACL", "SETUSER", user, "on", ">pw", *keys, "+@all")
    upstream.on_each("ACL", "SETUSER", "default", ">unknown")
    sidecar = start(upstream, RULES)
    logged_in(sidecar, first)  # Forebay explores upstream as this one
    owner, other = logged_in(sidecar, "a"), logged_in(sidecar, "b")
    owner.pipeline("SET a:hot v EX 60", "HSET a:hash f v", "SET a:expired v PX 1")
    client = sidecar.client(username="a", password="pw", protocol=2)
    reads = ["GET a:hot", "MGET a:hot a:hot", "HGETALL a:hash"]
    for read in reads:
        sidecar.warm(client, *read.split())
    eventually(lambda: owner.call("GET a:expired") == bulk("v"))  # the grace copy
    assert owner.pipeline("GET a:leased", "GET a:leased") == [NIL, NIL]
    reads += ["GET a:expired", "GET a:leased"]
    other.call("MGET b:own")
    for number in range(20):
        for read in [*reads, f"GET a:absent{number}", f"MGET b:own a:absent{number}"]:
            assert other.call(read).startswith(b"-NOPERM"), read

    def lists_it():
        owner.pipeline(*["GET a:hot"] * 50)
        return b"a:hot" in owner.call("FOREBAY HOTKEYS")

    eventually(lists_it)
    assert b"a:" not in other.call("FOREBAY HOTKEYS")
    assert other.pipeline("WATCH b:own", "AUTH a pw", "RESET")[1] == OK  # on a link that is reused
    assert logged_in(sidecar, "b").pipeline("WATCH b:own", "ACL WHOAMI")[1] == bulk("b")
    upstream.owner("a:hot").kill()
    eventually(lambda: owner.call("GET a:hot") and sidecar.metric("stale_hits_total"))
    assert other.call("GET a:hot").startswith(b"-")
    assert sidecar.wire().call("GET a:hot").startswith(b"-")


@pytest.mark.parametrize("revocation", ["resetkeys", "-@read"])
def test_a_permission_that_is_revoked_directly_ends_within_max_age(start, keep, revocation):
    upstream = keep(Standalone())
    upstream.server.run("ACL", "SETUSER", "a", "on", ">pw", "~*", "+@all")
    upstream.url = upstream.url.replace("//", "//a:pw@")
    sidecar = start(upstream, RULES)
    client, wire = sidecar.client(protocol=2), sidecar.wire()
    wire.pipeline("SET a:k v", "HSET a:h f v")
    reads = ["GET a:k", "MGET a:k", "HGET a:h f"]
    for read in reads:
        sidecar.warm(client, *read.split())
    eventually(lambda: wire.call("MGET a:absent") and sidecar.metric("bloom_rejections_total"))
    upstream.server.run("ACL", "SETUSER", "a", revocation)
    time.sleep(1)
    eventually(lambda: sidecar.metric("bloom_ready") == 0)
    for read in [*reads, "GET a:absent", "MGET a:absent"]:
        assert wire.call(read).startswith(b"-NOPERM"), read


def test_a_password_that_upstream_begins_or_ceases_to_ask_for_applies(start, keep):
    upstream = keep(Standalone())
    sidecar = start(upstream, '[[rule]]\nprefix = "k"')
    client = sidecar.client()
    client.set("k", 1)
    sidecar.warm(client, "GET", "k")
    upstream.server.run("CONFIG", "SET", "requirepass", "pw")
    eventually(lambda: sidecar.wire().call("GET k").startswith(b"-NOAUTH"), seconds=8)
    assert sidecar.wire().call("SET other 1").startswith(b"-NOAUTH")
    assert sidecar.client(password="pw").get("k") == b"1"
    upstream.server.run("CONFIG", "SET", "requirepass", "")
    # A handshake shows it at once, so the limits from before a login no longer apply.
    assert sidecar.wire(3).call(["SET", "k", "x" * 20_000]) == OK


@pytest.mark.parametrize("kind", [Standalone, Cluster])
def test_a_held_login_rotates_under_load_without_an_error(start, keep, tmp_path, kind):
    upstream, mount = keep(kind()), tmp_path / "secret"

    def publish(user, password):
        """As Kubernetes does it, with a link to a new folder; and as Windows saves text."""
        folder = tmp_path / f"{user}-{password}"
        folder.mkdir()
        (folder / "user").write_text(user)
        (folder / "password").write_bytes(f"\ufeff{password}\r\n\r\n".encode())
        (tmp_path / "next").symlink_to(folder)
        (tmp_path / "next").rename(mount)

    def needs_new_links():
        wire = sidecar.wire()
        assert wire.pipeline("CLIENT NO-EVICT on", "MSET a 1 b 2 c 3") == [OK, OK]
        wire.close()  # its links cannot be reset, and so are not reused
        load.go_round()

    upstream.on_each("ACL", "SETUSER", "one", "on", ">first", "~*", "+@all")
    upstream.on_each("ACL", "SETUSER", "default", ">unknown")
    publish("one", "first")
    config = f'[credentials]\nusername_file = "{mount}/user"\npassword_file = "{mount}/password"'
    sidecar = start(upstream, config)
    with Load(sidecar) as load:
        publish("one", "second")  # before upstream knows it
        needs_new_links()
        for server in upstream.servers:
            server.run("ACL", "SETUSER", "one", "resetpass", ">second")
            needs_new_links()
        upstream.on_each("ACL", "SETUSER", "two", "on", ">third", "~*", "+@all")
        publish("two", "third")
        eventually(lambda: all(b"user=one" not in c for c in upstream.on_each("CLIENT", "LIST")))
        upstream.on_each("ACL", "DELUSER", "one")
        needs_new_links()
        (mount / "password").write_text("")
        needs_new_links()
    assert (load.outcome.errors, load.outcome.faults) == ([], [])
    assert "it is empty; what was read before stays in use" in sidecar.log()


def test_a_password_that_no_link_has_tried_yet_outlives_its_file(start, keep, tmp_path):
    upstream, file = keep(Standalone()), tmp_path / "password"
    upstream.server.run("ACL", "SETUSER", "app", "on", ">first", "~*", "+@all")
    upstream.url = upstream.url.replace("//", "//app@")
    file.write_text("first")
    sidecar = start(upstream, f'[credentials]\npassword_file = "{file}"')
    wire = sidecar.wire()
    assert wire.call("SET k 1") == OK
    upstream.server.run("ACL", "SETUSER", "app", ">second")
    file.write_text("second")
    eventually(lambda: "again" in sidecar.log())
    upstream.server.run("ACL", "SETUSER", "app", "<first")
    file.write_text("third")
    assert wire.pipeline("WATCH k", "SELECT 1") == [OK, OK]


def test_clients_can_log_in_to_the_sidecar_itself(start, keep, tmp_path):
    upstream = keep(Standalone(password="held"))
    upstream.url = upstream.url.replace("//", "//:held@")
    file = tmp_path / "passwords"
    file.write_text("old\n")
    sidecar = start(upstream, f'[auth]\npassword_file = "{file}"')
    client, wire = sidecar.client(password="old"), sidecar.wire()
    client.set("k", 1)
    sidecar.warm(client, "GET", "k")
    for command in ("GET k", "MGET k", "HELLO 3", "MULTI", "FOREBAY STATS", "NOSUCH", "GET"):
        assert wire.call(command).startswith(b"-NOAUTH"), command
    for login in ("AUTH held", "AUTH default new", "HELLO 3 AUTH default held"):
        assert wire.call(login).startswith(b"-WRONGPASS")
    file.write_text("old\nnew\n")
    assert wire.pipeline("AUTH new", "GET k", "RESET")[:2] == [OK, bulk(1)]
    assert wire.call("GET k").startswith(b"-NOAUTH")
    replies = wire.pipeline("AUTH old", "MULTI", "AUTH default held", "INCR k", "EXEC")
    assert replies[-1].startswith(b"-EXECABORT")
    assert len(sidecar.audit("login")) == sidecar.guarded("login") == 3


def test_secrets_and_values_stay_out_of_logs_errors_and_metrics(start, keep):
    upstream = keep(Standalone(config='rename-command AUTH ""'))
    open_sidecar = start(upstream, '[guard]\nnamespace = ["app:"]\ndeny = ["append"]')
    wire = open_sidecar.wire()
    wire.pipeline("SET other:SECRET SECRET", "APPEND app:SECRET SECRET", "SECRET", "GET SECRET")
    wire.pipeline("HELLO 2 AUTH SECRET SECRET", *["GET app:SECRET"] * 50)
    upstream.url = upstream.url.replace("//", "//:SECRET@")
    holding = start(upstream)
    seen = holding.wire().call("GET k").decode()
    assert "unknown command 'AUTH'" in seen
    for sidecar in (open_sidecar, holding):
        seen += sidecar.log() + sidecar.http("/metrics") + sidecar.http("/readyz")
    assert "SECRET" not in seen


def test_the_admin_port_shows_key_names_only_on_loopback_or_with_a_token(standalone, start):
    plain, with_token = start(standalone), start(standalone, 'admin_token = "token"')
    wire = plain.wire()
    eventually(lambda: wire.pipeline(*["GET SECRET"] * 50) and plain.status()["names"]["hot"])
    assert "SECRET" not in plain.http("/status", Host="rebound.example")
    for headers in ({}, {"Authorization": "Bearer other"}):
        assert with_token.status(**headers)["names"] is None
    assert with_token.status(Authorization="Bearer token")["names"]["hot"] == []
    with pytest.raises(urllib.error.HTTPError, match="405"):
        plain.http("/status", data=b"")
