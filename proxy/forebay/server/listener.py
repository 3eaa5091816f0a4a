"""Accepts clients, and lets them finish when Forebay stops."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from time import monotonic
from typing import Any

from forebay.config.addresses import Address
from forebay.server.client import Client

BACKLOG = 4096
HANDSHAKE_SECONDS = 10
_QUIET_SECONDS = 0.5


async def listen(
    address: Address, new_session: Callable[[], Any], tls: ssl.SSLContext | None
) -> tuple[asyncio.Server, Address]:
    """Returns the address as bound, which differs from the one given if its port is 0."""
    loop = asyncio.get_running_loop()
    options: dict[str, Any] = {"backlog": BACKLOG}
    if tls is not None:
        options |= {"ssl": tls, "ssl_handshake_timeout": HANDSHAKE_SECONDS}
    if address.path:
        with socket.socket(socket.AF_UNIX) as probe:  # binding would silently take the path over
            if probe.connect_ex(address.path) == 0:
                raise OSError("another process is listening there")
        return await loop.create_unix_server(new_session, address.path, **options), address
    server = await loop.create_server(new_session, address.host, address.port, **options)
    return server, address._replace(port=server.sockets[0].getsockname()[1])


async def serve_until_quiet(
    clients: dict[int, Client], seconds: float, hurry: asyncio.Event
) -> None:
    """The application may have been told to stop at the same moment, and still be finishing."""
    began = active_at = monotonic()
    while (now := monotonic()) < began + seconds and not hurry.is_set():
        for client in clients.values():
            ends_soon = client.lane.allowance < seconds
            active_at = max(active_at, now if _is_owed(client) and ends_soon else client.active_at)
        if now - active_at > _QUIET_SECONDS:
            return
        await asyncio.sleep(0.05)


async def close_clients(clients: dict[int, Client], seconds: float) -> None:
    """Starts no more commands, and closes each client once it has its replies."""
    for client in clients.values():
        client.closing = client.lingers = True
        client.wake()
    began = monotonic()
    while (now := monotonic()) < began + seconds:
        await asyncio.sleep(0.01)
        if not any(
            _is_owed(each) or now - each.active_at < _QUIET_SECONDS for each in clients.values()
        ):
            return


def _is_owed(client: Client) -> bool:
    return client.queue_length > 0 or client.lane.in_flight > 0 or client.unread() > 0
