"""These need Chromium, Prometheus, docker-compose, kubectl, kube-apiserver and etcd on PATH."""

import subprocess

import pytest


@pytest.fixture
def daemon(keep, tmp_path):
    """Starts a program that is killed when the test ends."""

    def start(*command, **options):
        log = keep((tmp_path / "daemons.log").open("a"))
        process = keep(subprocess.Popen(command, stdout=log, stderr=log, **options))
        started.append(process)
        return process

    started = []
    yield start
    for process in reversed(started):
        process.kill()
