"""forebay check, forebay top and FOREBAY EXPLAIN."""

import re
import shlex
import subprocess

import pytest

from support import eventually
from support.servers import Cluster, Standalone, free_port
from support.shop import CONFIG, shopping
from support.sidecar import FOREBAY, clean_environment
from support.wire import NIL, decode


def forebay(*arguments, text=None):
    result = subprocess.run(
        [*FOREBAY, *arguments],
        input=text,
        capture_output=True,
        text=True,
        env=clean_environment(COLUMNS="200"),
        start_new_session=True,  # so that a prompt reads the input, and not a terminal
    )
    assert "Traceback" not in result.stderr
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("kind", [Standalone, Cluster])
def test_check_names_the_acl_line_that_makes_everything_work(keep, start, tmp_path, kind):
    upstream = keep(kind())
    upstream.on_each("ACL", "SETUSER", "app", "on", ">pw", "~p:*", "+get", "+set", "+cluster|slots")
    config = '[[rule]]\nprefix = "p:"\nbloom = true\ngrace_for = "all"'
    (tmp_path / "f.toml").write_text(config)
    flags = ["--config", tmp_path / "f.toml", "--upstream", upstream.url, "--user", "app"]
    status, report = forebay("check", *flags, text="pw\n")
    assert status == 1
    assert "REFUSED  local cache: needs +client|tracking +ping +pttl" in report
    (line,) = [line for line in report.splitlines() if "ACL SETUSER" in line]
    upstream.on_each(*shlex.split(line))
    status, report = forebay("check", *flags, text="pw\n")
    assert (status, "optional WAIT: needs ~forebay:wait*" in report) == (0, True)
    assert all(server.client.dbsize() == 0 for server in upstream.servers)

    upstream.url = upstream.url.replace("//", "//app:pw@")
    sidecar = start(upstream, config)
    client = sidecar.client()
    assert client.get("p:k") is None
    client.set("p:k", 1, ex=60)
    sidecar.warm(client, "GET", "p:k")
    eventually(lambda: sidecar.metric("bloom_ready"))
    assert (sidecar.metric("sets_copied_total"), sidecar.metric("companion_refusals_total")) == (
        1,
        0,
    )


def test_check_asks_for_no_other_users_keys_and_for_what_second_deletes_need(keep, tmp_path):
    upstream = keep(Standalone())
    rights = ("~p:*", "~forebay:rebuild:p:*", "+@all", "-del")
    upstream.server.run("ACL", "SETUSER", "app", "on", ">pw", *rights)
    (tmp_path / "f.toml").write_text('[[rule]]\nprefix = "p:"\ndouble_delete = "1s"')
    flags = ["--config", tmp_path / "f.toml", "--upstream", upstream.url, "--user", "app"]
    _, report = forebay("check", *flags, "--cache-prefix", "q:", text="pw\n")
    assert "skipped  'q:'" in report
    assert "ACL SETUSER app +del\n" in report


def test_check_tells_bad_settings_from_a_bad_upstream(keep, tmp_path):
    (tmp_path / "f.toml").write_text('mode = "of"')
    status, report = forebay("check", "--embedded", "--config", tmp_path / "f.toml")
    assert (status, "f.toml: mode: " in report) == (2, True)
    status, report = forebay("check", "--upstream", f"redis://127.0.0.1:{free_port()}")
    assert (status, "Connection refused" in report) == (1, True)
    status, report = forebay("check", "--upstream", keep(Standalone(password="pw")).url)
    assert (status, "--user" in report) == (1, True)
    without_scan = keep(Standalone(config='rename-command SCAN ""'))
    status, report = forebay("check", "--upstream", without_scan.url, "--cache-prefix", "p:")
    assert (status, "optional 'p:' keyspace filter: SCAN: ERR unknown" in report) == (0, True)


def test_top_shows_the_traffic_and_keys_stay_text(standalone, start):
    sidecar = start(standalone, CONFIG)
    with shopping(sidecar, [b"[bold]\x1b[2J"]):
        eventually(lambda: sidecar.status()["names"]["hot"])
        status, screen = forebay("top", "--once", "--admin", sidecar.admin)
    assert (status, "\x1b" in screen) == (0, False)
    for text in (r"[bold]\x1b[2J", "product:1", "catalog:index", "price:", "would have saved"):
        assert text in screen
    status, screen = forebay("top", "--admin", f"127.0.0.1:{free_port()}")
    assert (status, "--admin" in screen) == (1, True)


def test_explain_says_what_a_read_would_do(upstream, start):
    rules = '[[rule]]\nprefix = "p:"\ngrace_for = "all"\nlease = "1m"\nmax_staleness = "1m"\n'
    sidecar = start(upstream, rules + '[[rule]]\nprefix = "f:"\nbloom = true')
    wire, client = sidecar.wire(3), sidecar.client()

    def explain(key):
        facts = decode(wire.call(f"FOREBAY EXPLAIN {key}"))
        return facts[b"rule"].decode(), facts[b"read"].decode().partition(":")[0]

    assert [explain("k"), explain("p:k"), explain("p:k")] == [("(none)", "forwarded")] + [
        ("p:", "lease")
    ] * 2
    assert sidecar.wire().call("GET p:k") == NIL
    assert explain("p:k") == ("p:", "wait")
    client.set("p:k", 1, px=1)
    eventually(lambda: explain("p:k") == ("p:", "lease"))
    assert client.get("p:k") is None
    assert explain("p:k") == ("p:", "grace copy")
    for key, expected in (("k", ("(none)", "fenced")), ("p:k", ("p:", "local"))):
        client.set(key, 1)
        sidecar.warm(client, "GET", key)
        assert explain(key) == expected
    eventually(lambda: explain("f:k") == ("f:", "filter"))
    upstream.on_each("ACL", "SETUSER", "outsider", "on", ">pw", "~other:*", "+@all")
    assert wire.pipeline("AUTH outsider pw", "FOREBAY EXPLAIN p:k")[1].startswith(b"-NOPERM")


def test_check_notices_a_user_who_may_only_read_the_companions(keep):
    upstream = keep(Standalone())
    upstream.server.run("ACL", "SETUSER", "app", "on", ">pw", "~p:*", "%R~forebay:*", "+@all")
    url = upstream.url.replace("//", "//app:pw@")
    status, report = forebay("check", "--upstream", url, "--cache-prefix", "p:")
    assert (status, "copies: needs ~forebay:rebuild:p:*" in report) == (1, True)


@pytest.mark.slow
def test_the_drill_runs_a_scenario_both_ways():
    status, report = forebay("drill", "stampede")
    direct, proxied = re.findall(r"(?:direct|Forebay) +16,000 +0 +([\d,]+)", report)
    assert status == 0
    assert "…" not in report
    assert int(direct.replace(",", "")) > 10 * int(proxied.replace(",", ""))
