"""The command line, the start-up lines, the admin port and the embedded server."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from forebay.native import is_compiled
from support import eventually
from support.sidecar import FOREBAY, Sidecar, clean_environment

EXAMPLE = Path(__file__).parents[2] / "config.example.toml"


def refusal(*flags):
    result = subprocess.run(
        [*FOREBAY, "serve", *flags], capture_output=True, text=True, env=clean_environment()
    )
    assert result.returncode != 0
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


def test_with_no_upstream_it_stops_and_names_both_ways_out():
    assert re.search(r"--upstream.*--embedded", refusal())


def test_a_port_in_use_is_named(standalone):
    taken = f"127.0.0.1:{standalone.server.port}"
    flags = ("--upstream", standalone.url, "--listen", taken, "--admin", "127.0.0.1:0")
    assert f"cannot listen on {taken}" in refusal(*flags)


def test_with_no_rule_it_says_that_ttls_are_untouched_and_how_to_add_one(standalone, start):
    log = start(standalone).log()
    assert "TTLs are untouched" in log
    assert "--cache-prefix" in log
    assert f"request path {'compiled' if is_compiled() else 'interpreted'}" in log


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_example_runs_on_an_embedded_server_that_ends_with_it(keep, stop):
    sidecar = keep(Sidecar(None, EXAMPLE.read_text(), "--embedded"))
    assert re.findall(r"(protected|exempt) +'(.*?)'", sidecar.log()) == [
        ("protected", "product:"),
        ("protected", "user:"),
        ("protected", "stock:"),
        ("exempt", "user:session:"),
    ]
    client = sidecar.client()
    assert client.set("product:1", "page", ex=600)
    server = client.info("server")
    assert server["tcp_port"] == 0
    folder = Path(re.search(r"upstream +unix:(\S+)", sidecar.log())[1]).parent
    assert folder.stat().st_mode & 0o077 == 0
    sidecar.process.send_signal(stop)
    assert sidecar.process.wait(20) == (0 if stop == signal.SIGINT else -stop)
    eventually(lambda: not folder.exists())  # removed only once the server has exited


def test_metrics_count_by_rule_and_node_and_never_name_a_key(upstream, start):
    sidecar = start(upstream, "", "--cache-prefix", 'p"\\:')
    client = sidecar.client()
    client.set('p"\\:secret', 1, ex=60)
    for _ in range(100):
        client.get('p"\\:secret')
    hits = sidecar.metric("cache_hits_total", rule='p"\\:')
    assert hits > 50
    assert hits + sidecar.metric("cache_misses_total") == 100
    assert sidecar.metric("sets_jittered_total") == 1
    assert sidecar.metric("upstream_up") == len(upstream.servers)
    assert sidecar.metric("upstream_request_duration_seconds_count") > 1
    assert "secret" not in sidecar.http("/metrics")
    assert client.execute_command("FOREBAY", "STATS")[b"cache_hits"] == hits
