"""Starts real servers on free loopback ports. FOREBAY_TEST_SERVER names another binary."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from forebay.embedded import find_server
from support import eventually

_PORTS = random.SystemRandom()


def connect(port, **options):
    """A client that hides no error behind a retry."""
    return redis.Redis(
        "127.0.0.1", port, **{"retry": Retry(NoBackoff(), 0), "socket_timeout": 30, **options}
    )


def free_port():
    # Below the kernel's own range, so that a port stays free while its server restarts.
    while True:
        port = _PORTS.randrange(10000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


class Closing:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Server(Closing):
    def __init__(self, *options, port=None, password=None, config=""):
        self.port = port or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="forebay-test-"))
        (self.folder / "redis.conf").write_text(config)
        self._options = [*options, *(["--requirepass", password] if password else [])]
        self.client = connect(self.port, password=password, protocol=2)
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        binary = os.environ.get("FOREBAY_TEST_SERVER") or find_server()
        arguments = [binary, "redis.conf", *self._options, "--port", str(self.port)]
        arguments += ["--bind", "127.0.0.1", "--logfile", "log"]
        if "--sentinel" not in arguments:
            arguments += ["--save", "", "--enable-debug-command", "yes"]
            arguments += ["--repl-diskless-sync-delay", "0"]
        self.process = subprocess.Popen(arguments, cwd=self.folder)
        eventually(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def move_to_another_port(self):
        self.port = free_port()
        self.client = connect(self.port, protocol=2)
        if "--cluster-port" in self._options:
            self._options += ["--cluster-port", str(free_port())]
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        self.client.close()
        shutil.rmtree(self.folder)

    def run(self, *words):
        """Without redis-py's parsing of the reply."""
        connection = self.client.connection_pool.get_connection()
        try:
            connection.send_command(*words)
            return connection.read_response()
        finally:
            self.client.connection_pool.release(connection)

    def is_primary(self):
        with suppress(redis.ConnectionError):  # Sentinel disconnects everyone as it promotes
            return self.process.poll() is None and self.run("ROLE")[0] == b"master"
        return False

    def is_synchronized(self):
        return self.client.info("replication").get("master_link_status") == "up"


class Upstream(Closing):
    """What tests need of a standalone server and of a Cluster alike."""

    clustered = False

    def primaries(self):
        return [server for server in self.servers if server.is_primary()]

    def direct(self, key):
        return self.owner(key).client

    def commands(self):
        """How many commands upstream has run, scripts' and Forebay's own included."""
        return sum(s.client.info("stats")["total_commands_processed"] for s in self.servers)

    def calls(self, name):
        stats = (server.client.info("commandstats") for server in self.servers)
        return sum(each.get(f"cmdstat_{name}", {"calls": 0})["calls"] for each in stats)

    def on_each(self, *words):
        return [server.run(*words) for server in self.servers]

    def reset(self):
        for server in self.primaries():
            server.client.flushall()
        self.on_each("CONFIG", "RESETSTAT")

    def close(self):
        self._stack.close()


class Standalone(Upstream):
    def __init__(self, *options, **settings):
        self._stack = ExitStack()
        self.server = self._stack.enter_context(Server(*options, **settings))
        self.servers = [self.server]
        self.url = self.server.url

    def owner(self, key):
        return self.server


class Cluster(Upstream):
    clustered = True

    def __init__(self, *options, replicas=False, node_timeout=5000, slots=16384, **settings):
        self._options = [*options, "--cluster-enabled", "yes"]
        self._options += ["--cluster-node-timeout", str(node_timeout)]
        self._options += ["--cluster-require-full-coverage", "no"]
        self._options += ["--cluster-allow-replica-migration", "no"]
        self._options += ["--cluster-replica-validity-factor", "0"]
        self._settings = settings
        self.servers = []
        with ExitStack() as self._stack:
            first = [self._add() for _ in range(3)]
            self._owners = {}
            for place, server in enumerate(first):
                owned = range(slots * place // 3, slots * (place + 1) // 3)
                server.run("CLUSTER", "SET-CONFIG-EPOCH", place + 1)
                server.run("CLUSTER", "ADDSLOTSRANGE", owned[0], owned[-1])
                self._owners |= dict.fromkeys(owned, server)
            self.replicas = {server: self._add() for server in first} if replicas else {}
            self._meet()
            for primary, replica in self.replicas.items():
                replica.run("CLUSTER", "REPLICATE", primary.id)
            for replica in self.replicas.values():
                eventually(replica.is_synchronized)
            eventually(self.agrees)
            self._stack = self._stack.pop_all()
        self.url = first[0].url

    def _add(self):
        bus = free_port()
        server = Server(*self._options, "--cluster-port", str(bus), **self._settings)
        self.servers.append(self._stack.enter_context(server))
        server.bus, server.id = bus, server.run("CLUSTER", "MYID")
        return server

    def _meet(self):
        for place, server in enumerate(self.servers):
            for other in self.servers[:place]:
                server.run("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus)
        eventually(self.agrees)

    def agrees(self):
        views = self.on_each("CLUSTER", "NODES")
        replicas = sum(not server.is_primary() for server in self.servers)
        complete = b"cluster_state:ok\r\ncluster_slots_assigned:%d\r\n" % len(self._owners)
        return all(complete in info for info in self.on_each("CLUSTER", "INFO")) and all(
            b"handshake" not in view
            and view.count(b"\n") == len(self.servers)
            and view.count(b"slave") == replicas
            for view in views
        )

    def owner(self, key):
        return self._owners[slot(key)]

    def other_than(self, server):
        return next(other for other in self.primaries() if other is not server)

    def begin_move(self, number, target):
        source = self._owners[number]
        target.run("CLUSTER", "SETSLOT", number, "IMPORTING", source.id)
        source.run("CLUSTER", "SETSLOT", number, "MIGRATING", target.id)

    def move_keys(self, keys, target):
        source = self.owner(keys[0])
        source.run("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "REPLACE", "KEYS", *keys)

    def finish_move(self, number, target):
        source = self._owners[number]
        while keys := source.run("CLUSTER", "GETKEYSINSLOT", number, 2):
            self.move_keys(keys, target)
        for server in dict.fromkeys([target, source, *self.primaries()]):
            server.run("CLUSTER", "SETSLOT", number, "NODE", target.id)
        self._owners[number] = target

    def move(self, number, target):
        self.begin_move(number, target)
        self.finish_move(number, target)

    def can_move_atomically(self):
        usage = b" ".join(self.servers[0].run("CLUSTER", "HELP"))
        return b"MIGRATESLOTS" in usage or b"MIGRATION " in usage

    def move_atomically(self, number, target):
        """As Redis 8.4 and Valkey 9 can, with no ASK."""
        source = self._owners[number]
        if b"MIGRATESLOTS" in b" ".join(source.run("CLUSTER", "HELP")):
            source.run("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", number, number, "NODE", target.id)
        else:
            target.run("CLUSTER", "MIGRATION", "IMPORT", number, number)
        self._owners[number] = target
        eventually(lambda: all(self._owner_for(s, number) == target.id for s in self.servers))

    def _owner_for(self, server, number):
        for first, last, primary, *_ in server.run("CLUSTER", "SLOTS"):
            if first <= number <= last:
                return primary[2]
        return None

    def fail_over(self, primary):
        replica = self.replicas[primary]
        eventually(replica.is_synchronized)
        eventually(lambda: self._knows_the_same_slots(replica, primary))  # or it gets no votes
        replica.run("CLUSTER", "FAILOVER")
        eventually(replica.is_primary)
        self.note_promotion(primary)
        eventually(primary.is_synchronized)
        eventually(self.agrees)

    def _knows_the_same_slots(self, *servers):
        maps = ([run[:2] + run[2][2:3] for run in s.run("CLUSTER", "SLOTS")] for s in servers)
        return next(maps) == next(maps)

    def note_promotion(self, old):
        new = self.replicas.pop(old)
        self.replicas[new] = old
        self._owners = {n: new if owner is old else owner for n, owner in self._owners.items()}


class Sentinel(Upstream):
    def __init__(self, down_after=500):
        with ExitStack() as stack:
            self.primary = stack.enter_context(Server())
            self.replica = stack.enter_context(
                Server("--replicaof", "127.0.0.1", str(self.primary.port))
            )
            eventually(self.replica.is_synchronized)
            config = (
                f"sentinel monitor cache 127.0.0.1 {self.primary.port} 1\n"
                f"sentinel down-after-milliseconds cache {down_after}\n"
                "sentinel failover-timeout cache 2000\n"
            )
            self.sentinel = stack.enter_context(Server("--sentinel", config=config))
            eventually(self._knows_replica)
            self._stack = stack.pop_all()
        self.servers = [self.primary, self.replica]
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/cache"

    def _knows_replica(self):
        replicas = self.sentinel.client.sentinel_slaves("cache")
        return any(replica["master-link-status"] == "ok" for replica in replicas)

    def owner(self, key):
        return self.replica if self.replica.is_primary() else self.primary


def slot(key):
    return key_slot(key.encode() if isinstance(key, str) else key)
