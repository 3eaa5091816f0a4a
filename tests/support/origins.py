"""Origins that count their queries: an HTTP one, and real SQL servers."""

import os
import shutil
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
import pymysql

from support import eventually
from support.programs import require
from support.servers import Closing, free_port


class HttpOrigin(Closing):
    """Has every ID that starts with a digit."""

    def __init__(self, delay=0.0):
        self.delay, self.status, self.version = delay, 200, 1
        self.paths, self.times = [], []
        self.gzip = None  # or how to make a compressed body
        self.era = 0  # connections from an earlier one are dead
        self.running = self.most_running = 0
        self.may_answer = threading.Event()
        self.may_answer.set()
        origin, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            protocol_version, wbufsize = "HTTP/1.1", -1

            def do_GET(self):
                if vars(self).setdefault("era", origin.era) != origin.era:
                    self.close_connection = True
                    return
                name = self.path.removeprefix("/items/")
                body = f"{name} v{origin.version}".encode()
                with lock:
                    origin.paths.append(self.path)
                    origin.times.append(time.monotonic())
                    origin.running += 1
                    origin.most_running = max(origin.most_running, origin.running)
                time.sleep(origin.delay)
                origin.may_answer.wait(60)
                with lock:
                    origin.running -= 1
                self.send_response(origin.status if name[:1].isdigit() else 404)
                if origin.gzip:
                    body = origin.gzip(body)
                    self.send_header("Content-Encoding", "gzip")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_):
                pass  # a sidecar that gave up

        self._server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.loader = (
            f'[rule.loader]\nurl = "http://127.0.0.1:{self._server.server_port}/items/{{id}}"\n'
        )

    def close(self):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()


class _Database(Closing):
    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="forebay-test-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # neither runs as root
        if self._user:
            shutil.chown(self.folder, self._user)

    def _start(self, setup, serve, errors):
        options = {"user": self._user, "cwd": self.folder}
        subprocess.run(setup.split(), check=True, capture_output=True, **options)
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(serve.split(), stdout=quiet, stderr=quiet, **options)

        def connects():
            with suppress(errors):
                return self._connect()

        self._connection = eventually(connects, 60)

    def run(self, *statements):
        with self._connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def close(self):
        self._connection.close()
        self._process.send_signal(3)  # SIGQUIT, on which both end their children too
        self._process.wait()
        shutil.rmtree(self.folder)


class Postgres(_Database):
    def __init__(self):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path())
        require([str(programs / "initdb"), "--version"])
        super().__init__()
        self.dsn = f"postgresql://test@127.0.0.1:{self.port}/postgres"
        self._start(
            f"{programs / 'initdb'} -D data -U test -A trust -E UTF8 --no-sync",
            f"{programs / 'postgres'} -D data -p {self.port} -h 127.0.0.1 -k {self.folder} -F",
            psycopg.OperationalError,
        )

    def _connect(self):
        return psycopg.connect(self.dsn, autocommit=True)


class MySql(_Database):
    """MariaDB, or the MySQL 9 whose `mysqld` is in FOREBAY_TEST_MYSQL."""

    is_mariadb = "FOREBAY_TEST_MYSQL" not in os.environ

    def __init__(self, options=""):
        mariadb = shutil.which("mariadbd") or "/usr/sbin/mariadbd"
        server = os.environ.get("FOREBAY_TEST_MYSQL", mariadb)
        require([server, "--version"])
        super().__init__()
        self.dsn = f"mysql://test:pw@127.0.0.1:{self.port}/shop"
        # A server that starts clears its tmpdir of the others' files.
        data = f"--no-defaults --datadir={self.folder}/data --tmpdir={self.folder}"
        if self.is_mariadb:
            data += " --innodb-log-file-size=8M"
            setup = f"mariadb-install-db {data} --auth-root-authentication-method=normal"
            setup += " --skip-test-db"
        else:
            data += " --innodb-redo-log-capacity=8M --mysqlx=OFF"
            setup = f"{server} {data} --initialize-insecure"
        self._start(
            setup,
            f"""{server} {data} --port={self.port} --bind-address=127.0.0.1 --socket=s --log-bin=log
            --binlog-format=ROW --binlog-row-metadata=FULL --server-id=1
            --character-set-server=utf8mb4 {options}""",
            pymysql.OperationalError,
        )
        self.run(
            "CREATE DATABASE shop",
            "USE shop",
            "CREATE USER test@'127.0.0.1' IDENTIFIED BY 'pw'",
            "GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO test@'127.0.0.1'",
        )

    def _connect(self):
        return pymysql.connect(unix_socket=f"{self.folder}/data/s", user="root", autocommit=True)
