"""Runs one scenario against a private Redis, directly or through a real `forebay serve`."""

import asyncio
import json
import os
import random
import re
import subprocess
import sys
from bisect import bisect_left
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from forebay.drill.scenarios import NULL, ROWS, Scenario
from forebay.embedded import EmbeddedError, embedded_server
from forebay.resp.encoding import command
from forebay.resp.replies import is_error, is_nil
from forebay.upstream.context import Context
from forebay.upstream.endpoint import Endpoint, Profile
from forebay.upstream.link import Link
from forebay.upstream.node import Node

SECONDS = 4
_CHART_COLUMNS = 24
_TICKS_A_SECOND = 200
_MAX_CONNECTIONS = 3000
_SETTLE_SECONDS = 1.0


@dataclass
class Result:
    requests: int
    errors: int
    queries: int
    peak: int  # in any one second
    redis_commands: int
    p50: float
    p99: float
    load: list[int]


class _Application:
    """Each request takes a connection from a pool, as a threaded web server's would."""

    def __init__(self, node: Node, scenario: Scenario) -> None:
        self.queries: list[float] = []
        self.waits: list[float] = []
        self.errors = 0
        self._node = node
        self._scenario = scenario
        self._idle: list[Link] = []
        self._room = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def request(self, number: int) -> None:
        began, key = monotonic(), f"item:{number}"
        async with self._room:
            link = (
                self._idle.pop() if self._idle else self._node.open_link(Profile(2, 0, None), None)
            )
            reply = await link.call(command("GET", key))
            if is_error(reply) or is_nil(reply):
                self.errors += is_error(reply)
                self.queries.append(monotonic())
                await asyncio.sleep(self._scenario.origin_seconds)
                if is_nil(reply):
                    await link.call(
                        command("SET", key, b"row" if number < ROWS else NULL, "EX", 600)
                    )
            self._idle.append(link)
        self.waits.append(monotonic() - began)


async def run_scenario(scenario: Scenario, proxied: bool) -> Result:
    context = Context(asyncio.get_running_loop(), 30.0)
    async with AsyncExitStack() as stack:
        path = stack.enter_context(embedded_server())
        redis = target = Node(context, Endpoint(path, 0))
        if proxied:
            target = Node(
                context, Endpoint(await stack.enter_async_context(_sidecar(path, scenario)), 0)
            )
        for node in (redis, target):
            stack.callback(node.close_links, "the drill is over")
        admin, warming = (node.open_link(Profile(2, 0, None), None) for node in (redis, target))
        ttl = round(scenario.warm_ttl * 1000)
        sets = (command("SET", f"item:{n}", "row", "PX", ttl) for n in range(scenario.warm_keys))
        await asyncio.gather(*map(warming.call, sets))
        application, before = _Application(target, scenario), await _commands_run(admin)
        began = monotonic()
        requests = asyncio.create_task(_send_requests(application, scenario))
        await asyncio.wait([requests], timeout=scenario.outage_at)
        commands = await _commands_run(admin) - before
        if scenario.outage_at is not None:
            await admin.call(command("SHUTDOWN", "NOSAVE"))
        await requests
    times, waits = application.queries, sorted(application.waits)
    edges = [
        bisect_left(times, began + SECONDS * n / _CHART_COLUMNS) for n in range(_CHART_COLUMNS + 1)
    ]
    return Result(
        len(waits),
        application.errors,
        len(times),
        max((bisect_left(times, at + 1) - place for place, at in enumerate(times)), default=0),
        commands,
        waits[len(waits) // 2],
        waits[len(waits) * 99 // 100],
        [edges[column + 1] - edges[column] for column in range(_CHART_COLUMNS)],
    )


async def _send_requests(application: _Application, scenario: Scenario) -> None:
    """On time, however slowly they are answered."""
    chance, began = random.Random(1), monotonic()
    async with asyncio.TaskGroup() as group:
        for tick in range(SECONDS * _TICKS_A_SECOND):
            await asyncio.sleep(max(began + tick / _TICKS_A_SECOND - monotonic(), 0))
            for _ in range(scenario.rate // _TICKS_A_SECOND):
                group.create_task(application.request(scenario.pick(chance)))


async def _commands_run(link: Link) -> int:
    found = re.search(rb"total_commands_processed:(\d+)", await link.call(command("INFO", "stats")))
    if found is None:
        raise EmbeddedError("the private Redis does not answer")
    return int(found[1])


@asynccontextmanager
async def _sidecar(redis: str, scenario: Scenario) -> AsyncIterator[str]:
    """Yields the path of its socket."""
    folder = Path(redis).parent
    ids, config, socket, log = (
        folder / name for name in ("ids", "forebay.toml", "forebay.sock", "log")
    )
    ids.write_text("\n".join(map(str, range(ROWS))))
    config.write_text(
        '[[rule]]\nprefix = "item:"\n' + scenario.rule.replace("IDS", json.dumps(str(ids)))
    )
    flags = ["--config", str(config), "--upstream", f"unix://{redis}", "--listen", f"unix:{socket}"]
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith("FOREBAY_")
    }
    program = [sys.executable, "-m", "forebay", "serve", *flags, "--admin", f"unix:{folder}/admin"]
    with (
        log.open("w") as output,
        subprocess.Popen(program, stderr=output, env=variables) as process,
    ):
        try:
            while not socket.exists():
                if process.poll() is not None:
                    raise EmbeddedError(f"the sidecar did not start:\n{log.read_text()}")
                await asyncio.sleep(0.02)
            await asyncio.sleep(_SETTLE_SECONDS)  # for the known IDs to be read
            yield str(socket)
        finally:
            process.kill()
