"""Runs `forebay serve` as a process, as a user would."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support import eventually
from support.servers import Closing, connect
from support.wire import Wire

FOREBAY = [sys.executable, "-m", "forebay"]
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def clean_environment(**variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FOREBAY_")}
    return kept | variables


class Sidecar(Closing):
    subcommand = ("serve", "--listen", "127.0.0.1:0")
    ready_line = "FOREBAY STATS"

    def __init__(self, url, config="", *flags, variables=None, program=FOREBAY):
        self._folder = tempfile.TemporaryDirectory(prefix="forebay-test-")
        folder = Path(self._folder.name)
        self.config = folder / "forebay.toml"
        self.config.write_text(config)
        self._log = folder / "log"
        self._opened = []
        arguments = [
            *program,
            *self.subcommand,
            "--config",
            "forebay.toml",
            "--admin",
            "127.0.0.1:0",
        ]
        arguments += ["--upstream", url] if url else []
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*arguments, *flags],
                cwd=folder,
                stdout=log,
                stderr=log,
                env=clean_environment(**variables or {}),
            )
        eventually(self._has_started, 60)
        port = re.search(r"listening +127.0.0.1:(\d+)", self.log())
        self.port = int(port[1]) if port else None
        self.admin = re.search(r"admin +(\S+)", self.log())[1]

    def _has_started(self):
        assert self.process.poll() is None, self.log()
        return self.ready_line in self.log()

    def log(self):
        return self._log.read_text()

    def client(self, **options):
        self._opened.append(connect(self.port, **options))
        return self._opened[-1]

    def wire(self, protocol=2, tls=None):
        self._opened.append(Wire(self.port, protocol, tls))
        return self._opened[-1]

    def audit(self, guard):
        return [line for line in self.lines() if line.get("guard") == guard]

    def lines(self):
        return [json.loads(line) for line in self.log().rpartition("\n")[0].splitlines()]

    def status(self, **headers):
        return json.loads(self.http("/status", **headers))

    def reconfigure(self, config):
        """Rewrites its file, sends SIGHUP, and waits for the verdict."""
        before = len(re.findall("reloaded|settings stay", self.log()))
        self.config.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(re.findall("reloaded|settings stay", self.log())) > before)

    def guarded(self, guard):
        return self.metric("guard_events_total", guard=guard)

    def memory(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024

    def http(self, path, data=None, **headers):
        request = urllib.request.Request(self.admin + path, data, headers)
        with _NO_PROXY.open(request, timeout=30) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = [
            sample
            for family in text_string_to_metric_families(self.http("/metrics"))
            for sample in family.samples
            if sample.name == f"forebay_{name}"
        ]
        assert samples, f"there is no metric {name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def hits(self):
        return self.metric("cache_hits_total")

    def events(self, outcome):
        return self.metric("rebuild_events_total", outcome=outcome)

    def warm(self, client, *command):
        """Repeats a read until the local cache answers it."""

        def is_local():
            before = self.hits()
            for _ in range(20):
                client.execute_command(*command)
            return self.hits() >= before + 20

        eventually(is_local)

    def close(self):
        """Also checks that nothing went wrong inside, and that no client was left behind."""
        try:
            for opened in self._opened:
                opened.close()
            if self.process.poll() is None and sys.exc_info()[0] is None:
                eventually(lambda: self.metric("clients") == 0)
        finally:
            self.process.kill()
            self.process.wait()
            log = self.log()
            self._folder.cleanup()
            assert "Traceback" not in log, log
