"""Opens a link's socket, and has the kernel watch over it."""

import os
import socket
from asyncio import Transport, get_running_loop
from collections.abc import Callable
from typing import Any

from forebay.upstream.endpoint import Endpoint


async def dial(endpoint: Endpoint, protocol: Callable[[], Any]) -> None:
    loop = get_running_loop()
    if endpoint.tls is not None:
        await loop.create_connection(
            protocol,
            endpoint.host,
            endpoint.port,
            ssl=endpoint.tls.context.current(),
            server_hostname=endpoint.tls.server_name or endpoint.host,
        )
    elif endpoint.port:
        await loop.create_connection(protocol, endpoint.host, endpoint.port)
    else:
        await loop.create_unix_connection(protocol, endpoint.host)


def describe(error: Exception) -> str:
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error)


def keep_alive(transport: Transport) -> None:
    """Has the kernel notice a peer that vanished while nothing was owed, within a minute."""
    connection = transport.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
