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


async def drain(clients: dict[int, Client], seconds: float) -> None:
    """Waits for the replies that are owed, other than those of blocking commands."""
    deadline = monotonic() + seconds
    while monotonic() < deadline and any(map(_is_owed, clients.values())):
        await asyncio.sleep(0.01)


def _is_owed(client: Client) -> bool:
    return client.unread() > 0 or (
        not client.lane.allowance and bool(client.lane.in_flight or client.queue_length)
    )
