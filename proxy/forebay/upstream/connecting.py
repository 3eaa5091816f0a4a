"""Starts the topology, and all that keeps it current."""

import asyncio
from functools import partial

from forebay.config.addresses import Upstream
from forebay.config.settings import Settings
from forebay.identity.tls import UpstreamTls
from forebay.upstream.context import Context
from forebay.upstream.discovery import Discovery
from forebay.upstream.endpoint import Credentials, Endpoint, Login, Profile
from forebay.upstream.open_access import watch_open_access
from forebay.upstream.rotation import RotatingCredentials
from forebay.upstream.sentinel import Sentinels
from forebay.upstream.topology import Topology
from forebay.upstream.waiting import every, spawn

_CLUSTER_REFRESH_SECONDS = 10.0
_SENTINEL_POLL_SECONDS = 1.0


def connect(settings: Settings, upstream: Upstream) -> Topology:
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

    discovery = Discovery(topology, given_seeds, _CLUSTER_REFRESH_SECONDS)
    if upstream.service:
        sentinels = Sentinels(
            topology, seeds, upstream.service, _credentials(upstream.sentinel_login)
        )
        discovery = Discovery(topology, sentinels.find_primary, _SENTINEL_POLL_SECONDS)
        every(0.1, sentinels.tick)
    spawn(discovery.run())
    every(0.1, discovery.tick)
    every(min(settings.timeout / 4, 0.1), topology.tick)
    return topology


def _credentials(login: tuple[bytes, bytes] | None) -> Credentials | None:
    return None if login is None else Credentials(Login(*login))
