"""The admin port as an HTTP server."""

import socket
from contextlib import closing
from pathlib import Path

import pytest

from support.wire import Wire


def dial(sidecar):
    return Wire(int(sidecar.admin.rpartition(":")[2]))


def ask(sidecar, request):
    wire = dial(sidecar)
    wire.socket.sendall(request)
    wire.socket.shutdown(socket.SHUT_WR)
    answer = wire.read_to_end()
    wire.close()
    return answer


@pytest.mark.parametrize(
    ("request_", "begins", "ends"),
    [
        (b"GET /healthz?x=1 HTTP/1.0\r\n\r\n", b"HTTP/1.1 200 OK", b"\r\n\r\nok\n"),
        (b"HEAD /healthz HTTP/1.1\r\nHost: x\r\n\r\n", b"HTTP/1.1 200 OK", b"\r\n\r\n"),
        (b"GET /../app.py HTTP/1.1\r\nHost: x\r\n\r\n", b"HTTP/1.1 404", b"not found\n"),
        (b"GET /status HTTP/1.1\r\nHost: [\xff\r\n\r\n", b"HTTP/1.1 200 OK", b"}"),
        (b"*1\r\n$4\r\nPING\r\n\r\n", b"HTTP/1.1 400", b"\n"),
        (b"GET /healthz HT", b"HTTP/1.1 400", b"\n"),
        (b"GET /healthz HTTP/1.0\r\nX: %b\r\n\r\n" % (b"x" * 70_000), b"HTTP/1.1 431", b"\n"),
        (b"GET /healthz HTTP/1.0\r\n\r\n" + b"x" * 10**7, b"HTTP/1.1 200 OK", b"\r\n\r\nok\n"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_each_request_gets_its_answer(standalone, start, request_, begins, ends):
    answer = ask(start(standalone), request_)
    assert answer.startswith(begins)
    assert answer.endswith(ends)


def test_idle_connections_make_room_for_a_probe(standalone, start, keep):
    sidecar = start(standalone)
    before = sidecar.metric("process_open_fds")
    for _ in range(300):
        keep(closing(dial(sidecar)))
    assert sidecar.http("/healthz") == "ok\n"
    assert sidecar.metric("process_open_fds") < before + 150


def test_a_sidecar_without_a_loader_does_not_hold_aiohttp_in_memory(standalone, start):
    sidecar = start(standalone)
    sidecar.http("/metrics")
    libraries = Path(f"/proc/{sidecar.process.pid}/maps").read_text()
    assert "uvloop" in libraries
    assert "aiohttp" not in libraries
