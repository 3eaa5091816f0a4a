"""Asks the origin, over HTTP or SQL. Errors name their kind only: a driver's text can hold data."""

import asyncio
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

from pydantic import SecretStr

from forebay.config.origin import LoaderSettings
from forebay.identity.files import FileError, Watched, read_line

MAX_VALUE_BYTES = 16 * 1024 * 1024
TOO_LONG = f"the value is over {MAX_VALUE_BYTES >> 20} MiB"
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


def open_http(settings: LoaderSettings) -> Source:
    from forebay.origin.http import HttpSource  # aiohttp takes 10 MiB

    return HttpSource(settings)


def dsn_of(key: str, dsn: SecretStr | None, file: Path | None) -> str:
    if file is not None:
        return Watched({f"{key}.dsn_file": file}, lambda: read_line(file)).current().decode()
    return dsn.get_secret_value() if dsn else ""


def open_database(dsn: str, query: str = "", connections: int = 1, timeout: float = 0) -> Database:
    try:
        from forebay.origin.sql import SqlSource

        return SqlSource(dsn, query, connections, timeout)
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
