"""Wires the parts together, and runs them until a signal comes."""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic
from typing import TypeVar

from forebay.admin.http import Admin
from forebay.cache.rules import Rule, Rules
from forebay.cache.store import Store
from forebay.cache.traffic import TrafficWatch
from forebay.coherence.coherence import Coherence
from forebay.coherence.feed import Feeds
from forebay.coherence.keyspace import KeyspaceFilters
from forebay.coherence.sampling import SAMPLE_SECONDS
from forebay.config.addresses import Address, Upstream
from forebay.config.settings import RuleSettings, Settings
from forebay.identity.logins import Logins
from forebay.identity.tls import UpstreamTls, listener_context
from forebay.rebuild.companions import Companions
from forebay.rebuild.rebuilds import Rebuilds
from forebay.rebuild.second_delete import SecondDeletes
from forebay.server import fallback
from forebay.server.builtins.clients import FIRST_CLIENT_ID
from forebay.server.builtins.forebay_command import ForebayCommand
from forebay.server.builtins.login import LoginCommands
from forebay.server.builtins.registry import BuiltIns
from forebay.server.client import Client
from forebay.server.forwarding import Forwarder
from forebay.server.gate import Gate
from forebay.server.listener import drain, listen
from forebay.server.local import LocalCache
from forebay.server.memory import Buffers
from forebay.server.reads import ReadPath
from forebay.server.rerouting import follow_topology
from forebay.server.services import Services
from forebay.server.session import Session
from forebay.server.writes import WritePath
from forebay.sketches.hotkeys import HotKeyDetector
from forebay.upstream.context import Context
from forebay.upstream.discovery import Discovery
from forebay.upstream.endpoint import Credentials, Endpoint, Login, Profile
from forebay.upstream.open_access import watch_open_access
from forebay.upstream.rotation import RotatingCredentials
from forebay.upstream.sentinel import Sentinels
from forebay.upstream.topology import Topology
from forebay.upstream.waiting import every, spawn

_Bound = TypeVar("_Bound")

_CLUSTER_REFRESH_SECONDS = 10.0
_SENTINEL_POLL_SECONDS = 1.0


class StartError(Exception):
    pass


async def serve(
    settings: Settings, upstream: Upstream, announce: Callable[[Address, Address], None]
) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(stop_signal, stopping.set)
    tls = listener_context(settings.tls) if settings.tls.cert_file else None
    services = _wire(settings, upstream)
    topology = services.reads.local.coherence.topology
    buffers = Buffers(settings.limits.max_buffers, topology, services.clients, services.gate)
    every(0.1, buffers.tick)
    admin = Admin(services, buffers, settings.admin_token)
    numbers = count(FIRST_CLIENT_ID)
    try:
        admin_address = await _bind(settings.admin, "--admin", admin.start(settings.admin))
        listening = listen(settings.listen, lambda: Session(next(numbers), services), tls)
        server, address = await _bind(settings.listen, "--listen", listening)
        admin.accepting = True
        gc.freeze()  # what exists now lives for good, so the collector need not walk it again
        announce(address, admin_address)
        await stopping.wait()
        admin.accepting = False
        server.close()
        await drain(services.clients, settings.timeout)
        await services.forwarder.writes.second_deletes.flush(settings.timeout)
        if address.path:
            Path(address.path).unlink(missing_ok=True)
    finally:
        await admin.stop()


async def _bind(address: Address, flag: str, binding: Awaitable[_Bound]) -> _Bound:
    try:
        return await binding
    except OSError as error:
        raise StartError(
            f"cannot listen on {address}: {error}. Choose another with {flag}"
        ) from None


def _wire(settings: Settings, upstream: Upstream) -> Services:
    enabled = settings.mode == "on"
    rules = Rules([_make_rule(rule, enabled) for rule in settings.all_rules()])
    heartbeat = min(rule.heartbeat() for rule in [rules.none, *rules.all])
    logins = Logins(settings.auth, settings.jwt)
    gate = Gate(settings.guard, settings.limits.max_clients, settings.checks_logins())
    topology = _connect(settings, upstream, heartbeat)
    store = Store(settings.cache.max_memory if enabled else 0)
    filters = KeyspaceFilters(topology)
    coherence = Coherence(topology, store, filters, settings.cache.max_age, heartbeat)
    detector = HotKeyDetector(monotonic())
    companions = Companions()
    rebuilds = Rebuilds(coherence, companions)
    local = LocalCache(rules, coherence, detector, rebuilds, gate)
    second_deletes = SecondDeletes(coherence, companions)
    clients: dict[int, Client] = {}
    topology.on_change.append(partial(follow_topology, clients))
    topology.on_change.append(lambda: gate.check_deny_list(topology.table))

    every(min(heartbeat / 2, 0.1), coherence.tick)
    every(0.1, Feeds(topology, filters, rules.all, settings.cache.max_age).tick)
    every(1.0, detector.tick)
    every(1.0, rebuilds.tick)
    every(1.0, partial(gate.tick, clients))
    every(1.0, TrafficWatch(rules).tick)
    every(SAMPLE_SECONDS, local.sampler.tick)
    if local.fallback.is_wanted:
        coherence.fences_blind_writes = True
        every(fallback.TICK_SECONDS, local.fallback.tick)
    login = LoginCommands(gate, logins, local.fallback)
    return Services(
        ReadPath(local),
        Forwarder(WritePath(rules, coherence, detector, companions, rebuilds, second_deletes)),
        BuiltIns(clients, gate, login, ForebayCommand(rules, store, detector)).run,
        clients,
    )


def _connect(settings: Settings, upstream: Upstream, heartbeat: float) -> Topology:
    tls = UpstreamTls(settings.upstream_tls) if upstream.tls else None
    seeds = [Endpoint(seed.path or seed.host, seed.port, tls) for seed in upstream.seeds]
    context = Context(asyncio.get_running_loop(), settings.timeout)
    credentials = _credentials(upstream.login)
    if settings.credentials.password_file:
        user = upstream.login[0] if upstream.login else b"default"
        credentials = RotatingCredentials(settings.credentials, user)
    topology = Topology(context, Profile(2, upstream.database, credentials), seeds[0])
    if isinstance(credentials, RotatingCredentials):
        every(0.1, partial(credentials.tick, topology))
    elif credentials is None:
        spawn(watch_open_access(topology))

    async def given_seeds() -> list[Endpoint]:
        return list(seeds)

    discovery = Discovery(topology, given_seeds, _CLUSTER_REFRESH_SECONDS, heartbeat)
    if upstream.service:
        sentinels = Sentinels(
            topology, seeds, upstream.service, _credentials(upstream.sentinel_login)
        )
        discovery = Discovery(topology, sentinels.find_primary, _SENTINEL_POLL_SECONDS, heartbeat)
        every(0.1, sentinels.tick)
    spawn(discovery.run())
    every(0.1, discovery.tick)
    every(min(settings.timeout / 4, 0.1), topology.tick)
    return topology


def _credentials(login: tuple[bytes, bytes] | None) -> Credentials | None:
    return None if login is None else Credentials(Login(*login))


def _make_rule(settings: RuleSettings, enabled: bool) -> Rule:
    rule = Rule(settings.prefix.encode(), settings.prefix or "(all)")
    if enabled and settings.mode == "on":
        rule.active = True
        rule.max_staleness = settings.max_staleness
        rule.jitter_share, rule.jitter_fixed = settings.jitter
        rule.grace = settings.grace
        rule.grace_for_all = settings.grace_for == "all"
        rule.lease = settings.lease
        rule.rebuild_wait = settings.rebuild_wait
        rule.fills_with_nx = settings.fills_with_nx
        rule.stale_if_error = settings.stale_if_error
        rule.double_delete = settings.double_delete
        # At a bound of zero the filter would need two round trips to save one.
        rule.bloom = settings.bloom is True and settings.max_staleness > 0
        rule.bloom_is_automatic = settings.bloom == "auto" and settings.max_staleness > 0
        rule.bloom_error_rate = settings.bloom_error_rate
    return rule
