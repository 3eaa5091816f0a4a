"""The change stream of a real MariaDB or MySQL, and `forebay invalidate`."""

import subprocess
import tempfile
from pathlib import Path

import pytest
import trustme

from support import eventually
from support.following import FOLLOW, RULE, TABLE, Follower
from support.origins import MySql
from support.relay import Relay
from support.servers import Cluster, slot
from support.sidecar import FOREBAY, clean_environment
from support.wire import NIL, bulk


@pytest.fixture
def database(keep):
    database, rows = keep(MySql()), ", ".join(f"({number}, 'old')" for number in range(1, 201))
    database.run(TABLE, f"INSERT INTO items VALUES {rows}")
    return database


def stored_position(upstream):
    key = "forebay:follow:default"
    return upstream.direct(key).hget(key, "position")


@pytest.mark.slow
def test_committed_changes_reach_every_sidecar_though_the_follower_is_killed(
    upstream, start, keep, database
):
    fleet = [start(upstream, RULE.format(dsn=database.dsn)) for _ in range(3)]
    wires, everything = [each.wire() for each in fleet], [f"GET item:{n}" for n in range(1, 201)]

    def all_see(key, reply):
        eventually(lambda: {wire.call(f"GET {key}") for wire in wires * 3} == {reply})

    first = keep(Follower(upstream, database)).wait_until_leading(sweeps=1)
    second = keep(Follower(upstream, database))
    eventually(lambda: all(each.metric("known_ready") for each in fleet))
    wires[0].call("MSET by-name:old 1 by-name:né 1")
    all_see("item:1", bulk("old"))
    database.run("BEGIN", "UPDATE items SET name = 'never' WHERE id = 1", "ROLLBACK")
    database.run("UPDATE items SET name = 'né' WHERE id = 1")
    all_see("item:1", bulk("né"))
    assert wires[0].call("EXISTS by-name:old by-name:né") == b":0\r\n"
    all_see(f"item:{2**63}", NIL)
    database.run("FLUSH BINARY LOGS", f"UPDATE items SET id = {2**63} WHERE id = 1")
    all_see("item:1", NIL)
    all_see(f"item:{2**63}", bulk("né"))
    assert second.metric("follow_leader") == 0

    eventually(lambda: b'"sweeping": false' in stored_position(upstream))
    wires[0].pipeline(*everything)
    for number in range(2, 201):
        database.run(f"UPDATE items SET name = 'new' WHERE id = {number}")
        if number == 100:
            first.kill()
    eventually(lambda: not any(each.metric("known_ready") for each in fleet))
    second.wait_until_leading(sweeps=0)
    eventually(lambda: all(set(wire.pipeline(*everything[1:])) == {bulk("new")} for wire in wires))
    eventually(lambda: all(each.metric("known_ready") for each in fleet))
    assert second.metric("follow_sweeps") == 0


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["position", "binlog", "truncate", "compression", "minimal"])
def test_what_cannot_be_followed_invalidates_the_mapped_prefixes(standalone, keep, database, loss):
    follower, direct = keep(Follower(standalone, database)), standalone.server.client
    follower.wait_until_leading(sweeps=1)
    eventually(lambda: b'"sweeping": false' in stored_position(standalone))
    direct.mset({"item:1": "old", "by-name:old": 1, "other:1": 1})
    if loss == "truncate":
        database.run("TRUNCATE items")
    elif loss == "compression":
        compress = "SET GLOBAL log_bin_compress = ON, log_bin_compress_min_len = 10"
        compress = compress if database.is_mariadb else "SET binlog_transaction_compression = ON"
        database.run(compress, "UPDATE items SET name = 'new' WHERE id > 1")
    elif loss == "minimal":
        database.run("SET binlog_row_image = MINIMAL", "UPDATE items SET name = 'new' WHERE id = 2")
    else:
        follower.process.terminate()
        assert follower.process.wait(20) == 0
        if loss == "position":
            direct.delete("forebay:follow:default")
        else:
            database.run("FLUSH BINARY LOGS")
            purge = "PURGE BINARY LOGS TO 'log.000002'"
            eventually(lambda: database.run(purge) or len(database.run("SHOW BINARY LOGS")) == 1)
        keep(Follower(standalone, database))
    eventually(lambda: not direct.exists("item:1", "by-name:old"))
    assert direct.exists("other:1")


COLUMNS = {
    "BINARY(4)": ("'a'", b"a\0\0\0"),
    "VARBINARY(4)": ("x'ff00'", b"\xff\0"),
    "CHAR(4) CHARACTER SET latin1": ("'é€'", "é€".encode()),
    "VARCHAR(300)": ("'é😀 '", "é😀 ".encode()),
    "ENUM('a', 'é')": ("'é'", "é".encode()),
    "YEAR": ("2027", b"2027"),
    "MEDIUMINT UNSIGNED": ("16777215", b"16777215"),
    "TINYINT": ("-1", b"-1"),
    "DECIMAL(12, 2)": ("-0.5", b"-0.50"),
    "DATE": ("'2027-01-02'", b"2027-01-02"),
    "DATETIME(3)": ("'2027-01-02 03:04:05.5'", b"2027-01-02T03:04:05.500000"),
}
UUID = "123e4567-e89b-12d3-a456-426655440000"
MARIADB_COLUMNS = {"UUID": (f"'{UUID}'", UUID.encode())}


@pytest.mark.slow
def test_each_type_of_column_gives_the_key_that_a_query_would(standalone, keep, database):
    columns = COLUMNS | (MARIADB_COLUMNS if database.is_mariadb else {})
    definitions = ", ".join(f"c{place} {kind}" for place, kind in enumerate(columns))
    database.run(f"CREATE TABLE kinds (unmapped JSON, shape POINT, {definitions})")
    templates = [f"c{place}:{{c{place}}}" for place in range(len(columns))]
    table = f'[[follow.table]]\nname = "shop.kinds"\nkeys = {templates}'
    follower = keep(Follower(standalone, database, table)).wait_until_leading(sweeps=1)
    keys = [b"c%d:%b" % (place, text) for place, (_, text) in enumerate(columns.values())]
    direct, values = standalone.server.client, ", ".join(value for value, _ in columns.values())
    direct.mset(dict.fromkeys([*keys, "item:1"], "old"))
    database.run(f"INSERT INTO kinds VALUES ('[1]', POINT(1, 2), {values})")
    database.run("DELETE FROM items WHERE id = 1")
    eventually(lambda: not direct.exists("item:1"))
    assert direct.keys("c*") == []
    assert follower.metric("follow_sweeps") == 1

    database.run("ALTER TABLE kinds MODIFY c0 BINARY(6)")
    follower.wait_until_leading(sweeps=2)
    direct.set(keys[0] + b"\0\0", "old")
    database.run("DELETE FROM kinds")
    eventually(lambda: not direct.keys("c*"))


@pytest.mark.slow
def test_a_table_whose_keys_cannot_be_told_is_refused_with_the_cause(standalone, keep, database):
    unreadable = "TEXT COMPRESSED" if database.is_mariadb else "VECTOR(2)"
    table = '[[follow.table]]\nname = "shop.odd"\nkeys = ["odd:{id}"]'
    database.run("CREATE VIEW odd AS SELECT id FROM items")
    follower = keep(Follower(standalone, database, table))
    eventually(lambda: "shop.odd is a view" in follower.log())
    database.run("DROP VIEW odd")
    for columns, cause in {
        "other INT": "shop.odd has no column 'id'",
        "id TIMESTAMP": "shop.odd.id is timestamp, which cannot be in a key",
        "id ENUM('é') CHARACTER SET latin1": "latin1, which cannot be in a key",
        "id CHAR(2) CHARACTER SET utf16": "char(2) utf16, which cannot be in a key",
        f"id INT, body {unreadable}": "a table with such a column cannot be followed",
    }.items():
        database.run("DROP TABLE IF EXISTS odd", f"CREATE TABLE odd ({columns})")
        eventually(lambda cause=cause: cause in follower.log())
    assert follower.metric("follow_leader") == 0
    database.run("ALTER TABLE odd DROP body")
    follower.wait_until_leading(sweeps=1)
    database.run("ALTER TABLE odd MODIFY id FLOAT")
    eventually(lambda: "shop.odd.id is float" in follower.log())


@pytest.mark.slow
def test_a_sweep_spares_what_is_no_rows_key_and_what_a_rule_exempts(standalone, keep, database):
    direct, spared = standalone.server.client, ["item:1:cart", "item:lock", "by-name:session:1"]
    direct.mset(dict.fromkeys([*spared, "item:1", "by-name:a:b", "by-name:session:on:1"], 1))
    rules = "".join(
        f'[[rule]]\nprefix = "by-name:{prefix}"\nmode = "{mode}"\n'
        for prefix, mode in (("", "off"), ("session:", "off"), ("session:on:", "on"))
    )
    keep(Follower(standalone, database, rule=rules)).wait_until_leading(sweeps=1)
    assert {key.decode() for key in direct.keys("[ib]*")} == set(spared)


@pytest.mark.slow
def test_a_row_that_an_update_brings_into_the_query_becomes_known(
    standalone, start, keep, database
):
    rule = RULE.replace("SELECT id FROM items", "SELECT id FROM items WHERE name != 'old'")
    sidecar = start(standalone, rule.format(dsn=database.dsn))
    keep(Follower(standalone, database, rule=rule)).wait_until_leading(sweeps=1)
    wire = sidecar.wire()
    eventually(lambda: wire.call("GET item:999") and sidecar.metric("unknown_ids_total"))
    database.run("UPDATE items SET name = 'published' WHERE id = 7")
    eventually(
        lambda: sidecar.metric("known_ready") and wire.call("GET item:7") == bulk("published")
    )


@pytest.mark.slow
def test_after_a_lost_connection_it_asks_again_which_server_it_follows(standalone, keep, database):
    relay = keep(Relay(database.port))
    database.dsn = database.dsn.replace(str(database.port), str(relay.port))
    follower = keep(Follower(standalone, database)).wait_until_leading(sweeps=1)
    relay.cut()
    eventually(lambda: follower.log().count("following from") == 2)


@pytest.mark.slow
def test_the_follower_and_a_loader_use_tls(standalone, start, keep):
    authority, folder = trustme.CA(), Path(keep(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    authority.cert_pem.write_to_path(folder / "ca")
    trustme.CA().cert_pem.write_to_path(folder / "other")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own")
    tls = f"--ssl-cert={folder}/own --ssl-key={folder}/own --require-secure-transport=ON"
    database = keep(MySql(tls))
    database.run(TABLE, "INSERT INTO items VALUES (1, 'safe')")
    doubter = start(standalone, RULE.format(dsn=f"{database.dsn}?ssl_ca={folder}/other"))
    assert doubter.wire().call("GET item:1").startswith(b"-ERR forebay: the origin")
    database.dsn += f"?ssl_ca={folder}/ca"
    keep(Follower(standalone, database)).wait_until_leading(sweeps=1)
    assert start(standalone, RULE.format(dsn=database.dsn)).wire().call("GET item:1") == bulk(
        "safe"
    )


def test_invalidate_finds_keys_that_move_to_a_node_that_it_has_scanned(keep):
    cluster = keep(Cluster())
    first, last = cluster.owner("{b}"), cluster.owner("{a}")
    last.client.set("k:{a}", 1)
    cluster.begin_move(slot("{a}"), first)
    command = [*FOREBAY, "invalidate", "k:*", "--upstream", cluster.url, "--rate", "1"]
    cluster.direct("{c}").set("k:{c}", 1)  # on the node between them, where it pauses
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.DEVNULL) as process:
        eventually(lambda: not cluster.direct("{c}").dbsize())
        cluster.move_keys(["k:{a}"], first)
    assert (process.returncode, first.client.dbsize()) == (0, 0)


def test_invalidate_deletes_keys_and_grace_copies_and_has_a_dry_run(upstream, start):
    wire = start(upstream, '[[rule]]\nprefix = ""\ngrace_for = "all"').wire()
    wire.pipeline(*(f"SET a:{number} 1 EX 600" for number in range(100)), "SET b:1 1 EX 600")
    wire.pipeline("SET a:expired 1 PX 1", "BLPOP none 0.01")

    def invalidate(*flags):
        command = [*FOREBAY, "invalidate", "a:*", "--upstream", upstream.url, *flags]
        return subprocess.check_output(command, text=True, env=clean_environment())

    assert "would delete 100 keys, and 101 grace copies" in invalidate("--dry-run")
    assert wire.call("EXISTS a:1 a:99") == b":2\r\n"
    assert "deleted 100 keys, and 101 grace copies" in invalidate("--rate", "5000")
    assert wire.call("DBSIZE") == b":2\r\n"


@pytest.mark.parametrize(
    ("prefix", "options", "cause"),
    [
        ("itme:", "", "no [[follow.table]] has a key"),
        ("item:", "?ssl-mode=REQUIRED", "the option 'ssl-mode'"),
        ("item:", "?ssl_ca=/no/such/file", "ssl_key: No such file"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, prefix, options, cause):
    dsn = f"mysql://127.0.0.1:1/shop{options}"
    settings = (RULE + FOLLOW.replace("item:", prefix)).format(dsn=dsn)
    (tmp_path / "f.toml").write_text(settings)
    flags = ["--config", tmp_path / "f.toml", "--upstream", f"unix://{tmp_path}/none"]
    result = subprocess.run(
        [*FOREBAY, "follow", *flags], capture_output=True, text=True, env=clean_environment()
    )
    assert (result.returncode, cause in result.stderr) == (2, True)
