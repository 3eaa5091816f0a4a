"""PostgreSQL, MySQL and MariaDB, through SQLAlchemy."""

import re
from collections.abc import AsyncIterator
from typing import Any

from pydantic_core import to_json, to_jsonable_python
from sqlalchemy import URL, make_url, text
from sqlalchemy.exc import DataError, DBAPIError, SQLAlchemyError
from sqlalchemy.ext.asyncio import create_async_engine

from forebay.identity.files import FileError
from forebay.origin.sources import (
    ID_BATCH,
    MAX_VALUE_BYTES,
    TOO_LONG,
    OriginError,
    UnusableAnswerError,
)

_CANNOT_CONVERT = 3854  # the column's character set does not have the ID's characters
_MIX_OF_COLLATIONS = 1267  # the same in MariaDB, or a fault in the query


class _Json(str):
    """PostgreSQL's own text of it, since parsing would round its numbers."""


def parse_dsn(dsn: str) -> URL:
    driver = "postgresql+psycopg" if dsn.startswith("postgres") else "mysql+aiomysql"
    try:
        return make_url(dsn).set(drivername=driver)
    except (SQLAlchemyError, ValueError):
        raise FileError("a dsn is malformed; in a password, write @ and / as %40, %2F") from None


def _engine_options(url: URL, timeout: float) -> dict[str, Any]:
    if url.get_backend_name() == "postgresql":
        return {"json_deserializer": lambda raw: _Json(raw, "utf-8")}
    from forebay.origin.mysql import connection_options, time_limit

    tls = connection_options(url).get("ssl")
    return {"connect_args": {"ssl": tls, "init_command": time_limit(timeout) if timeout else None}}


class SqlSource:
    def __init__(self, dsn: str, query: str, connections: int, timeout: float) -> None:
        url = parse_dsn(dsn)
        pool = {"pool_size": connections, "max_overflow": 1, "pool_pre_ping": True}
        self._engine = create_async_engine(
            url, hide_parameters=True, **pool, **_engine_options(url, timeout)
        )
        self._reader = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._query = text(re.sub(r"'\{id\}'|\{id\}", ":id", query))
        if query and self._query.compile().params.keys() != {"id"}:
            raise FileError("rule.loader.query: :id must stand by itself, as in CAST(:id AS int)")

    async def fetch(self, identifier: bytes) -> bytes | None:
        try:
            parameter = identifier.decode()
        except UnicodeDecodeError:
            return None
        if "\0" in parameter:
            return None
        try:
            async with self._reader.connect() as connection:
                row = (await connection.execute(self._query, {"id": parameter})).first()
        except Exception as error:  # drivers raise all kinds
            if _is_about_the_id(error):
                return None
            raise _origin_error(error) from None
        if row is None or tuple(row) == (None,):
            return None
        if len(set(row._fields)) < len(row):
            raise OriginError("two columns of the query have one name; give them aliases")
        value = as_bytes(row[0] if len(row) == 1 else row._asdict())
        if len(value) > MAX_VALUE_BYTES:
            raise UnusableAnswerError(TOO_LONG)
        return value

    async def identifiers(self, query: str) -> AsyncIterator[list[bytes]]:
        try:
            async with self._engine.connect() as connection:
                rows = await connection.stream(text(query))
                async for batch in rows.partitions(ID_BATCH):
                    yield [as_bytes(row[0]) for row in batch if row[0] is not None]
        except Exception as error:  # drivers raise all kinds
            raise _origin_error(error) from None

    async def close(self) -> None:
        await self._engine.dispose()


def as_bytes(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, dict | list):
        return _as_json(value)
    plain = to_jsonable_python(value, bytes_mode="base64", fallback=str)
    return plain.encode() if isinstance(plain, str) else to_json(plain)


def _as_json(value: Any) -> bytes:
    if isinstance(value, _Json):
        return value.encode()
    if isinstance(value, list):
        return b"[%b]" % b",".join(map(_as_json, value))
    if isinstance(value, dict):
        return b"{%b}" % b",".join(to_json(name) + b":" + _as_json(value[name]) for name in value)
    return to_json(value, bytes_mode="base64", fallback=str)


def _is_about_the_id(error: Exception) -> bool:
    """PostgreSQL refuses "abc" for a number. No row has that ID, and the origin is well."""
    cause = getattr(error, "orig", None)
    if getattr(cause, "args", ())[:1] == (_CANNOT_CONVERT,):
        return True
    is_data_error = str(getattr(cause, "sqlstate", "")).startswith("22")
    return is_data_error and "parameter $1" in (cause.diag.context or "")  # type: ignore[union-attr]


def _origin_error(error: Exception) -> OriginError:
    cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
    codes = [code for code in cause.args[:1] if isinstance(code, int)]
    is_about_one_id = isinstance(error, DataError) or _MIX_OF_COLLATIONS in codes
    kind = UnusableAnswerError if is_about_one_id else OriginError
    return kind(" ".join([type(cause).__name__, *map(str, codes)]))
