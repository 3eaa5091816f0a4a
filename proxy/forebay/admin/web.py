"""Serves GETs, one to a connection. aiohttp's server would add a fifth to a sidecar's memory."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import h11

from forebay.config.addresses import Address
from forebay.server.listener import listen

MAX_CONNECTIONS = 128
MAX_SECONDS = 10
MAX_HEADER_BYTES = 64 * 1024
_READ_BYTES = 1024  # h11 checks its limit only between reads


class Query(NamedTuple):
    path: bytes
    headers: dict[bytes, bytes]  # by lower-case name
    dialled: str | None  # the host, or None on a Unix socket


class Page(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: tuple[tuple[str, str], ...] = ()


Respond = Callable[[Query], Page]

_ONLY_GET = Page(b"", status=HTTPStatus.METHOD_NOT_ALLOWED, headers=(("Allow", "GET, HEAD"),))


async def serve_pages(address: Address, respond: Respond) -> tuple[asyncio.Server, Address]:
    connections: dict[asyncio.StreamWriter, None] = {}  # the oldest first

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections[writer] = None
        if len(connections) > MAX_CONNECTIONS:
            oldest = next(iter(connections))
            del connections[oldest]
            oldest.transport.abort()
        try:
            with suppress(OSError, asyncio.CancelledError):
                async with asyncio.timeout(MAX_SECONDS):
                    await _converse(respond, reader, writer)
        finally:
            connections.pop(writer, None)
            writer.transport.abort()

    return await listen(
        address, lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), attend), None
    )


async def _converse(
    respond: Respond, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    answer = await _answer(respond, reader, writer.get_extra_info("sockname"))
    if writer.is_closing():
        return
    writer.write(answer)
    writer.write_eof()
    while await reader.read(_READ_BYTES):
        pass  # closing with input unread would reset the connection, and cut the answer short
    writer.close()
    await writer.wait_closed()


async def _answer(respond: Respond, reader: asyncio.StreamReader, own_end: object) -> bytes:
    http = h11.Connection(h11.SERVER, MAX_HEADER_BYTES)
    try:
        while (request := http.next_event()) is h11.NEED_DATA:
            http.receive_data(await reader.read(_READ_BYTES))
    except h11.RemoteProtocolError as error:
        page = Page(b"this port speaks HTTP\n", status=HTTPStatus(error.error_status_hint))
        return _head(http, page) + page.body
    if not isinstance(request, h11.Request):
        return b""
    host = own_end[0] if isinstance(own_end, tuple) else None
    query = Query(request.target.partition(b"?")[0], dict(request.headers), host)
    page = respond(query) if request.method in (b"GET", b"HEAD") else _ONLY_GET
    return _head(http, page) + (b"" if request.method == b"HEAD" else page.body)


def _head(http: h11.Connection, page: Page) -> bytes:
    headers = [("Content-Type", page.content_type), ("Content-Length", str(len(page.body)))]
    headers += [("Connection", "close"), *page.headers]
    return http.send(
        h11.Response(status_code=page.status, reason=page.status.phrase, headers=headers)
    )
