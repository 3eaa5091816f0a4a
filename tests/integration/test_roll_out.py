"""Observe, on, off and removal; reloading; and stopping. All of it under load."""

import os
import pty
import re
import signal
import subprocess
import time
import tomllib
from contextlib import suppress

import pytest

from support import eventually
from support.load import Load
from support.programs import PYTHON, ROOT, run
from support.relay import Relay
from support.servers import Standalone
from support.sidecar import FOREBAY, clean_environment
from support.wire import NIL, OK, bulk

RULES = '[[rule]]\nprefix = ""\ngrace = "1s"\nrebuild_wait = "0s"\nbloom = true\n'


def test_a_roll_out_and_its_rollback_give_no_error(upstream, start):
    sidecar = start(upstream, 'mode = "observe"\n' + RULES)
    wire, direct = sidecar.wire(), upstream.direct("page")

    def effects():
        """Whether reads are local, a TTL is changed, and a companion is written."""
        load.go_round()
        wire.call("SET page content EX 100000")
        hits = sidecar.hits()
        assert {wire.call("GET page") for _ in range(50)} == {bulk("content")}
        began = time.time()
        wire.call("SET page content PX 200000000")
        exact = began - 0.002 <= direct.pexpiretime("page") / 1000 - 200_000 <= time.time()
        return sidecar.hits() > hits, not exact, bool(direct.keys("forebay:*page"))

    with Load(sidecar) as load:
        assert effects() == (False, False, False)
        assert sidecar.metric("observed_savings_total", kind="hit") >= 48
        assert upstream.calls("client|tracking") == upstream.calls("unlink") == 0
        sidecar.reconfigure('mode = "on"\n' + RULES)
        eventually(lambda: effects() == (True, True, True))
        wire.call("SET page content PX 500")
        sidecar.reconfigure('mode = "off"\n' + RULES)
        eventually(lambda: effects() == (False, False, False))
        assert sidecar.metric("cache_entries") == 0
    assert (load.outcome.errors, load.outcome.faults) == ([], [])
    sidecar.process.terminate()
    assert sidecar.process.wait(30) == 0
    assert direct.get("page") == b"content"
    assert all(int(upstream.direct(key).get(key)) == sent for key, sent in load.sent.items())
    eventually(lambda: not any(s.client.keys("forebay:*") for s in upstream.primaries()))


def test_observing_counts_what_the_rule_would_save(standalone, start):
    sidecar = start(standalone, '[[rule]]\nprefix = "p:"\nmode = "observe"')
    wire = sidecar.wire()
    assert wire.pipeline(*["GET p:k"] * 10) == [NIL] * 10
    wire.pipeline("SET p:k 1 EX 60", "SET p:lock 1 NX EX 60", "HSET p:h f 1")
    wire.pipeline(*["GET p:k"] * 5, "MGET p:k p:none", *["HGET p:h f"] * 5)
    standalone.server.client.set("p:k", 2)
    wire.pipeline("GET p:k", "GET p:k")
    kinds = ("hit", "filter", "rebuild", "jitter")
    saved = [sidecar.metric("observed_savings_total", rule="p:", kind=kind) for kind in kinds]
    assert saved == [4 + 1 + 4 + 1, 2, 9, 1]
    assert (sidecar.hits(), standalone.calls("get")) == (0, 17)


def test_a_swapped_config_map_is_reloaded_and_a_bad_one_is_not(standalone, start, tmp_path):
    def publish(name, text):
        (tmp_path / name).mkdir()
        (tmp_path / name / "forebay.toml").write_text(text)
        (tmp_path / "next").symlink_to(tmp_path / name)
        (tmp_path / "next").rename(tmp_path / "data")

    publish("1", '[[rule]]\nprefix = "a:"\n[[rule]]\nprefix = "b:"\nmax_staleness = "1h"')
    sidecar = start(standalone, "", "--config", str(tmp_path / "data" / "forebay.toml"))
    client = sidecar.client()
    for key in ("a:k", "b:k"):
        client.set(key, 1)
        sidecar.warm(client, "GET", key)
    publish("2", '[[rule]]\nprefix = "a:"\njiter = "1s"')
    eventually(lambda: sidecar.metric("reload_failed"))
    assert "did you mean `jitter`" in sidecar.log()
    assert sidecar.metric("rule_info", rule="b:") == 1
    publish("3", 'timeout = "9s"\n[[rule]]\nprefix = "a:"')
    eventually(lambda: not sidecar.metric("reload_failed"))
    assert (sidecar.metric("rule_info", rule="b:"), sidecar.metric("cache_entries")) == (0, 1)
    assert "`timeout` has changed, which takes effect at the next start" in sidecar.log()
    assert client.get("b:k") == b"1"


def test_a_write_in_flight_across_a_reload_is_read_back(standalone, start):
    sidecar = start(standalone, 'timeout = "1m"')
    writer, reader = sidecar.wire(), sidecar.client()
    reader.set("k", "old")
    standalone.server.run("CLIENT", "PAUSE", 60_000, "WRITE")
    try:
        writer.send("SET k new")
        eventually(lambda: standalone.server.client.info("clients")["blocked_clients"])
        sidecar.reconfigure('timeout = "1m"\n[[rule]]\nprefix = "k"\ngrace = "0s"')
        sidecar.warm(reader, "GET", "k")
        writer.send("GET k")
        time.sleep(0.05)
    finally:
        standalone.server.run("CLIENT", "UNPAUSE")
    assert [writer.read(), writer.read()] == [OK, bulk("new")]


def test_on_sigterm_it_serves_an_application_that_is_still_finishing(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, 'drain = "1m"\ntimeout = "1m"')
    wire, blocked = sidecar.wire(), sidecar.wire()
    wire.call("PING")
    relay.hold()
    wire.send("SET k 1")
    blocked.send("BLPOP none 0")
    eventually(lambda: standalone.direct("k").exists("k"))
    sidecar.process.terminate()
    eventually(lambda: "stopping" in sidecar.log())
    with pytest.raises(OSError, match="503"):
        sidecar.http("/readyz")
    late = sidecar.wire()
    late.send("GET k")
    relay.release()
    assert (wire.read(), late.read()) == (OK, bulk(1))
    assert sidecar.process.wait(30) == 0


def test_when_the_drain_ends_every_write_that_ran_has_been_answered(standalone, start):
    sidecar = start(standalone, 'drain = "300ms"')
    wire, answered = sidecar.wire(), 0
    wire.call("PING")
    sidecar.process.terminate()
    with suppress(EOFError, ConnectionError):
        while True:
            answered = int(wire.call("INCR n")[1:])
    assert sidecar.process.wait(30) == 0
    assert int(standalone.server.client.get("n") or 0) == answered


def test_probes_pass_while_redis_is_down(start, keep):
    upstream = keep(Standalone())
    sidecar = start(upstream)
    upstream.server.kill()
    eventually(lambda: "upstream: " in sidecar.http("/readyz"))
    assert sidecar.http("/healthz") == "ok\n"


def test_logs_are_text_on_a_terminal_and_json_otherwise(standalone, start):
    assert {"time", "level", "message"} == start(standalone).lines()[0].keys()
    screen, terminal = pty.openpty()
    flags = ["--upstream", standalone.url, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
    command = [*FOREBAY, "serve", *flags]
    with subprocess.Popen(command, stderr=terminal, env=clean_environment()) as process:
        shown = b""
        while b"FOREBAY STATS" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
    os.close(screen)
    os.close(terminal)
    assert shown.startswith(b"Forebay 0.")


@pytest.mark.slow
def test_the_django_recipe_protects_pages_and_exempts_sessions(upstream, start):
    recipe = re.search(
        r"### Django.*?```toml\n(.*?)```", (ROOT / "docs/rules.md").read_text(), re.S
    )[1]
    sidecar = start(upstream, recipe)
    result = run([*PYTHON, "django_sessions", str(sidecar.port)])
    assert result.stdout == "done\n", result.stderr
    pages, sessions = (rule["prefix"] for rule in tomllib.loads(recipe)["rule"])
    assert sidecar.metric("sets_jittered_total", rule=pages) == sidecar.metric("sets_total") == 3
    assert sidecar.metric("rule_unmatched", rule=sessions) == 0


def test_a_client_that_keeps_sending_past_the_drain_still_gets_its_replies(standalone, start):
    sidecar = start(standalone, 'drain = "200ms"')
    wire = sidecar.wire()
    wire.call(["SET", "long", "x" * 20_000])
    sidecar.process.terminate()
    answered = 0
    with suppress(EOFError, ConnectionError):
        wire.send(*["INCR n", "GET long"] * 30)
        while True:
            wire.send("INCR n", "GET long")
            time.sleep(0.002)
            answered, _ = int(wire.read()[1:]), wire.read()
    assert sidecar.process.wait(30) == 0
    assert int(standalone.server.client.get("n")) == answered


def test_a_rule_can_be_edited_during_an_outage_and_an_empty_file_changes_nothing(start, keep):
    upstream, rule = keep(Standalone()), '[[rule]]\nprefix = "k"\nstale_if_error = "5m"'
    sidecar = start(upstream, rule)
    client = sidecar.client()
    client.set("k", 1)
    sidecar.warm(client, "GET", "k")
    upstream.server.kill()
    sidecar.reconfigure(rule.replace("5m", "1h"))
    sidecar.reconfigure("")
    assert client.get("k") == b"1"
    eventually(lambda: len(sidecar.status()["troubles"]) >= 2)


def test_a_transaction_across_a_reload_removes_the_grace_copy(standalone, start):
    rule = '[[rule]]\nprefix = "p:"\ngrace_for = "all"\n'
    sidecar = start(standalone, rule + 'mode = "observe"')
    wire = sidecar.wire()
    wire.pipeline("MULTI", "DEL p:k")
    sidecar.reconfigure(rule)
    sidecar.client().set("p:k", "old", ex=60)
    wire.call("EXEC")
    assert standalone.server.client.dbsize() == 0
