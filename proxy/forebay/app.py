"""Wires the parts together, and runs them until a signal comes."""

import asyncio
import gc
import logging
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic
from typing import TypeVar

from forebay.admin.http import Admin
from forebay.admin.web import serve_pages
from forebay.cache.rules import Rules
from forebay.cache.store import Store
from forebay.cache.traffic import TrafficWatch
from forebay.coherence.coherence import Coherence
from forebay.coherence.feed import Feeds
from forebay.coherence.keyspace import KeyspaceFilters
from forebay.coherence.sampling import SAMPLE_SECONDS
from forebay.config.addresses import Address, Upstream
from forebay.config.settings import Settings
from forebay.config.source import SettingsSource
from forebay.identity.logins import Logins
from forebay.identity.tls import listener_context
from forebay.insight.big_keys import BigKeys
from forebay.insight.shadow import Shadow
from forebay.rebuild.companions import Companions
from forebay.rebuild.rebuilds import Rebuilds
from forebay.rebuild.second_delete import SecondDeletes
from forebay.rulebook import POLL_SECONDS, Rulebook
from forebay.server.builtins.clients import FIRST_CLIENT_ID
from forebay.server.builtins.forebay_command import ForebayCommand
from forebay.server.builtins.login import LoginCommands
from forebay.server.builtins.registry import BuiltIns
from forebay.server.client import Client
from forebay.server.forwarding import Forwarder
from forebay.server.gate import Gate
from forebay.server.listener import close_clients, listen, serve_until_quiet
from forebay.server.local import LocalCache
from forebay.server.memory import Buffers
from forebay.server.reads import ReadPath
from forebay.server.rerouting import follow_topology
from forebay.server.services import Services
from forebay.server.session import Session
from forebay.server.writes import WritePath
from forebay.sketches.hotkeys import HotKeyDetector
from forebay.upstream.connecting import connect
from forebay.upstream.waiting import every

_Bound = TypeVar("_Bound")

log = logging.getLogger(__name__)

_YOUNG_OBJECTS = 10_000  # more than are in flight under load, so that the collector leaves them be


class StartError(Exception):
    pass


async def serve(
    source: SettingsSource,
    upstream: Upstream,
    announce: Callable[[Address, Address], None],
) -> None:
    settings = source.first
    tls = listener_context(settings.tls) if settings.tls.cert_file else None
    services = _wire(settings, upstream)
    rulebook = Rulebook(services, source)
    every(POLL_SECONDS, rulebook.tick)
    stopping, hurry = _handle_signals(rulebook)
    topology = services.reads.local.coherence.topology
    buffers = Buffers(settings.limits.max_buffers, topology, services.clients, services.gate)
    every(0.1, buffers.tick)
    admin = Admin(services, buffers, settings.admin_token)
    numbers = count(FIRST_CLIENT_ID)
    try:
        pages = serve_pages(settings.admin, admin.respond)
        _, admin_address = await _bind(settings.admin, "--admin", pages)
        listening = listen(settings.listen, lambda: Session(next(numbers), services), tls)
        server, address = await _bind(settings.listen, "--listen", listening)
        admin.accepting = True
        gc.freeze()  # what exists now lives for good, so the collector need not walk it again
        gc.set_threshold(_YOUNG_OBJECTS)
        announce(address, admin_address)
        await stopping.wait()
        log.info("stopping")
        admin.accepting = False
        await serve_until_quiet(services.clients, settings.drain, hurry)
        server.close()
        await close_clients(services.clients, settings.timeout)
        await services.forwarder.writes.second_deletes.flush(settings.timeout)
        if address.path:
            Path(address.path).unlink(missing_ok=True)
    finally:
        await rulebook.close()


def _handle_signals(rulebook: Rulebook) -> tuple[asyncio.Event, asyncio.Event]:
    """Returns the events for stopping, and for not waiting on the application first."""
    loop, stopping, hurry = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    def stop(at_once: bool) -> None:
        if at_once or stopping.is_set():
            hurry.set()
        stopping.set()

    loop.add_signal_handler(signal.SIGTERM, stop, False)
    loop.add_signal_handler(signal.SIGINT, stop, True)
    loop.add_signal_handler(signal.SIGHUP, rulebook.reload)
    return stopping, hurry


async def _bind(address: Address, flag: str, binding: Awaitable[_Bound]) -> _Bound:
    try:
        return await binding
    except OSError as error:
        raise StartError(
            f"cannot listen on {address}: {error}. Choose another with {flag}"
        ) from None


def _wire(settings: Settings, upstream: Upstream) -> Services:
    logins = Logins(settings.auth, settings.jwt)
    gate = Gate(settings.guard, settings.limits.max_clients, settings.checks_logins())
    topology = connect(settings, upstream)
    rules = Rules([])
    filters = KeyspaceFilters(topology)
    coherence = Coherence(topology, Store(0), filters, settings.cache.max_age)
    detector = HotKeyDetector(monotonic())
    companions = Companions()
    rebuilds = Rebuilds(coherence, companions)
    shadow = Shadow(settings.cache.max_memory, settings.cache.max_age)
    local = LocalCache(rules, coherence, detector, rebuilds, gate, shadow)
    second_deletes = SecondDeletes(coherence, companions)
    big_keys = BigKeys()
    clients: dict[int, Client] = {}
    topology.on_change.append(partial(follow_topology, clients))
    topology.on_change.append(lambda: gate.check_deny_list(topology.table))
    topology.context.on_long = lambda frame, size: big_keys.note(topology.table, frame, size)

    every(lambda: min(topology.context.heartbeat / 2, 0.1), coherence.tick)
    every(0.1, Feeds(topology, filters, rules, settings.cache.max_age).tick)
    every(SAMPLE_SECONDS, local.sampler.tick)
    for part in (detector, rebuilds, big_keys, TrafficWatch(rules)):
        every(1.0, part.tick)
    every(1.0, partial(gate.tick, clients))
    login = LoginCommands(gate, logins, local.fallback)
    return Services(
        ReadPath(local),
        Forwarder(WritePath(local, companions, second_deletes)),
        BuiltIns(clients, gate, login, ForebayCommand(local)).run,
        clients,
        big_keys,
    )
