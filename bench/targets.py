"""The proxies under comparison, and how they take turns."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from support import eventually
from support.servers import free_port
from support.sidecar import Sidecar
from support.wire import Wire

VALUE = b"x" * 256


class Target(NamedTuple):
    port: int
    proxy: int | None  # its process
    servers: list[int]

    def cpu_seconds(self):
        return cpu_seconds(self.proxy) if self.proxy else 0.0, sum(map(cpu_seconds, self.servers))


class Load(NamedTuple):
    requests: int
    per_second: float
    p50: float  # milliseconds
    p99: float


class Result(NamedTuple):
    per_cpu_second: float
    proxy_microseconds: float
    per_second: float
    p50: float
    p99: float


def require(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        sys.exit(f"{' and '.join(missing)} not found: apt-get install redis-server nutcracker")


def cpu_seconds(process):
    threads = Path(f"/proc/{process}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def resident_mib(process):
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def _servers(upstream):
    return [server.process.pid for server in upstream.servers]


def direct(upstream):
    return Target(upstream.server.port, None, _servers(upstream))


@contextmanager
def forebay(upstream, config=""):
    with Sidecar(upstream.url, config) as sidecar:
        yield Target(sidecar.port, sidecar.process.pid, _servers(upstream))


@contextmanager
def twemproxy(upstream):
    port = free_port()
    servers = "".join(f"   - 127.0.0.1:{server.port}:1\n" for server in upstream.servers)
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as config:
        config.write(f"bench:\n  listen: 127.0.0.1:{port}\n  redis: true\n  backlog: 4096\n")
        config.write(f"  servers:\n{servers}")
        config.flush()
        options = ["-c", config.name, "-a", "127.0.0.1", "-s", str(free_port())]
        with subprocess.Popen(["nutcracker", *options], stderr=subprocess.DEVNULL) as process:
            try:
                eventually(lambda: _accepts(port))
                yield Target(port, process.pid, _servers(upstream))
            finally:
                process.terminate()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def add_peer_options(parser):
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="NAME=127.0.0.1:PORT",
        help="another proxy, which you have started in front of --redis-port",
    )
    parser.add_argument("--redis-port", type=int, help="where the benchmark starts its Redis")


def peers(options, upstream):
    found = {}
    for peer in options.peer:
        name, _, address = peer.rpartition("=")
        host, _, port = address.rpartition(":")
        if host not in ("127.0.0.1", "localhost") or not port.isdigit() or not options.redis_port:
            sys.exit(f"--peer {peer}: give NAME=127.0.0.1:PORT, and --redis-port as well")
        found[name or address] = Target(int(port), _listener(int(port)), _servers(upstream))
        wire = Wire(int(port))
        eventually(lambda wire=wire: wire.call("SET peer 1") and upstream.server.run("DEL", "peer"))
        wire.close()
    return found


def _listener(port):
    """The process that listens on the port."""
    rows = (
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()
    )
    sockets = {f"socket:[{r[9]}]" for r in rows if r[1].endswith(f":{port:04X}") and r[3] == "0A"}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if any(str(each.readlink()) in sockets for each in (process / "fd").iterdir()):
                return int(process.name)
    sys.exit(f"no process of yours listens on port {port}")


def take_turns(targets, run, rounds):
    """`run` puts a load on a port. Returns each target's medians, after a round to warm up."""
    results = {name: [] for name in targets}
    for _ in range(rounds + 1):
        for name, target in targets.items():
            before = target.cpu_seconds()
            requests, *figures = run(target.port)
            proxy, servers = (b - a for a, b in zip(before, target.cpu_seconds(), strict=True))
            cost = requests / (proxy + servers), proxy / requests * 1e6
            results[name].append(Result(*cost, *figures))
    return {
        name: Result(*map(median, zip(*runs[1:], strict=True))) for name, runs in results.items()
    }


def fill(port, keys):
    """Sets the keys that redis-benchmark reads."""
    wire = Wire(port)
    for start in range(0, keys, 1000):
        wire.pipeline(*(("SET", key(n), VALUE) for n in range(start, min(start + 1000, keys))))
    wire.close()


def key(number):
    return b"key:%012d" % number
