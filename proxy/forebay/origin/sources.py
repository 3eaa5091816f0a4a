"""Asks the origin, over HTTP or SQL. Errors name their kind only: a driver's text can hold data."""

import asyncio
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

import aiohttp
from pydantic import SecretStr
from yarl import URL

from forebay.config.origin import LoaderSettings
from forebay.identity.files import FileError, Watched, read_line

MAX_VALUE_BYTES = 16 * 1024 * 1024
ID_BATCH = 2000


class OriginError(Exception):
    pass


class UnusableAnswerError(OriginError):
    """It is about this one ID, and the origin is well."""


class Source(Protocol):
    async def fetch(self, identifier: bytes) -> bytes | None:
        """None means that the origin has no such ID."""

    async def close(self) -> None: ...


class Database(Source, Protocol):
    def identifiers(self, query: str) -> AsyncIterator[list[bytes]]: ...


class HttpSource:
    def __init__(self, settings: LoaderSettings) -> None:
        self._url = settings.url
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._session: aiohttp.ClientSession | None = None

    async def fetch(self, identifier: bytes) -> bytes | None:
        if identifier in (b"", b".", b".."):  # no escaping keeps these from meaning another path
            return None
        if self._session is None:
            self._session = aiohttp.ClientSession(
                headers=self._headers,
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        url = URL(self._url.replace("{id}", quote(identifier, safe="")), encoded=True)
        try:
            async with self._session.get(url, allow_redirects=False) as response:
                if response.status in (404, 410):
                    return None
                if response.status != 200:
                    is_about_id = response.status in (400, 414, 422)
                    raise (UnusableAnswerError if is_about_id else OriginError)(
                        f"HTTP status {response.status}"
                    )
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > MAX_VALUE_BYTES:
                        raise UnusableAnswerError(f"the value is over {MAX_VALUE_BYTES >> 20} MiB")
                return bytes(body)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise OriginError(type(error).__name__) from None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()


def dsn_of(key: str, dsn: SecretStr | None, file: Path | None) -> str:
    if file is not None:
        return Watched({f"{key}.dsn_file": file}, lambda: read_line(file)).current().decode()
    return dsn.get_secret_value() if dsn else ""


def open_database(dsn: str, query: str = "", connections: int = 1) -> Database:
    try:
        from forebay.origin.sql import SqlSource

        return SqlSource(dsn, query, connections)
    except ImportError as error:
        extra = "postgres" if dsn.startswith("postgres") else "mysql"
        raise FileError(f'a dsn needs {error.name}: pip install "forebay[{extra}]"') from None


def is_canonical_integer(identifier: bytes) -> bool:
    return re.fullmatch(rb"0|-?[1-9][0-9]{0,19}", identifier) is not None


async def identifiers_in(file: Path) -> AsyncIterator[list[bytes]]:
    """One to a line."""
    try:
        with file.open(encoding="utf-8-sig") as lines:
            while batch := lines.readlines(ID_BATCH * 8):
                if any("\0" in line for line in batch):
                    raise OriginError(f"{file}: it is not UTF-8; save it in that encoding")
                yield [line.strip().encode() for line in batch if not line.isspace()]
                await asyncio.sleep(0)
    except UnicodeDecodeError:
        raise OriginError(f"{file}: it is not UTF-8; save it in that encoding") from None
    except OSError as error:
        raise OriginError(f"{file}: {error.strerror}") from None
