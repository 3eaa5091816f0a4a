"""Reads the binlog of MySQL or MariaDB, and says which keys each event makes stale."""

import random
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pymysql
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.constants.NONE_SOURCE import COLS_BITMAP
from pymysqlreplication.event import (
    HeartbeatLogEvent,
    NotImplementedEvent,
    QueryEvent,
    RotateEvent,
    XidEvent,
)
from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent
from sqlalchemy import make_url
from sqlalchemy.dialects.mysql.pymysql import dialect

from forebay.config.origin import TableSettings
from forebay.origin.sources import OriginError
from forebay.origin.tables import Table

_REQUIRED = {
    "log_bin": "ON",
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_metadata": "FULL",
}
_EVENTS = [WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent]
_EVENTS += [XidEvent, QueryEvent, RotateEvent, HeartbeatLogEvent, NotImplementedEvent]
# MySQL's partial updates and compressed transactions, and MariaDB's compressed events.
_UNREADABLE_TYPES = {39, 40, *range(165, 172)}
_HARMLESS = re.compile(r"\s*(?:ANALYZE|OPTIMIZE|GRANT|REVOKE)\b", re.I)
_COMPRESSING = ("log_bin_compress", "binlog_transaction_compression")
_CANNOT_RESUME = 1236
_CAUGHT_UP_SECONDS = 3


class PositionLostError(OriginError):
    pass


@dataclass
class Change:
    stale: list[bytes] = field(default_factory=list)
    created: list[bytes] = field(default_factory=list)  # those of them that may be new IDs
    is_sweeping: bool = False  # any row of a mapped table may have changed
    position: tuple[str, int] | None = None  # where to resume, if this ends a transaction
    is_recent: bool = False


class Binlog:
    """All of it blocks, and raises OriginError."""

    def __init__(self, dsn: str, tables: list[TableSettings]) -> None:
        url = make_url(dsn).set(drivername="mysql+pymysql", database="")
        self._connection = dict(dialect().create_connect_args(url)[1])
        self._connection |= {"charset": "utf8mb4", "connect_timeout": 5, "read_timeout": 5}
        templates: dict[str, list[str]] = {}
        for table in tables:
            templates.setdefault(table.name, []).extend(table.keys)
        self._tables = {name: Table(name, keys) for name, keys in templates.items()}
        names = "|".join(re.escape(name.partition(".")[2]) for name in self._tables)
        # Rows that a statement changes are not listed, and an XA transaction's come before it ends.
        self._sweeping = re.compile(rf"\b(?:{names})\b|^XA COMMIT|^DROP (?:DATABASE|SCHEMA)", re.I)

    def head(self) -> tuple[str, str, int]:
        """Which server it is, and where its binlog ends."""
        try:
            with pymysql.connect(**self._connection) as connection, connection.cursor() as cursor:
                cursor.execute("SHOW GLOBAL VARIABLES")
                variables = dict(cursor.fetchall())
                wrong = [f"{k} = {v}" for k, v in _REQUIRED.items() if variables.get(k) != v]
                wrong += [f"{name} = OFF" for name in _COMPRESSING if variables.get(name) == "ON"]
                if wrong:
                    raise OriginError("the database needs " + ", ".join(wrong))
                is_mariadb = "MariaDB" in variables["version"]
                is_old = is_mariadb or variables["version"].startswith(("8.0.", "8.1."))
                cursor.execute("SHOW MASTER STATUS" if is_old else "SHOW BINARY LOG STATUS")
                file, offset = cursor.fetchall()[0][:2]
        except pymysql.Error as error:
            raise OriginError(str(error)) from None
        identity = (
            variables.get("server_uuid") or f"{variables['server_id']} {variables['hostname']}"
        )
        return identity, file, offset

    def changes(self, file: str, offset: int) -> Iterator[Change]:
        """There is one at least every second."""
        stream = BinLogStreamReader(
            dict(self._connection),
            server_id=random.randrange(2**31, 2**32),
            log_file=file,
            log_pos=offset,
            resume_stream=True,
            blocking=True,
            slave_heartbeat=1,
            only_events=_EVENTS,
            filter_non_implemented_events=False,
            only_tables=[name.partition(".")[2] for name in self._tables],
            ignore_decode_errors=True,
            enable_logging=False,
        )
        try:
            for event in stream:
                yield self._read(event, (stream.log_file, stream.log_pos))
        except pymysql.Error as error:
            is_lost = error.args[:1] == (_CANNOT_RESUME,)
            raise (PositionLostError if is_lost else OriginError)(str(error)) from None
        finally:
            stream.close()
        raise OriginError("the database ended the stream")

    def _read(self, event: Any, position: tuple[str, int]) -> Change:
        change = Change(is_recent=time.time() - event.timestamp < _CAUGHT_UP_SECONDS)
        if isinstance(event, HeartbeatLogEvent):
            change.is_recent = True
        elif isinstance(event, XidEvent | RotateEvent):
            change.position = position
        elif isinstance(event, NotImplementedEvent):
            change.is_sweeping = event.event_type in _UNREADABLE_TYPES
        elif isinstance(event, QueryEvent):
            query = event.query
            change.is_sweeping = bool(self._sweeping.search(query) and not _HARMLESS.match(query))
            change.position = position if event.query == "COMMIT" or change.is_sweeping else None
            if change.is_sweeping:
                self._describe()  # if a column has changed again since, that sweeps too
        elif table := self._tables.get(f"{event.schema}.{event.table}"):
            for row in event.rows:
                _read_row(table, row, isinstance(event, WriteRowsEvent), change)
        return change

    def check_columns(self) -> None:
        """A table whose keys cannot be told would otherwise sweep on every row."""
        self._describe()
        for table in self._tables.values():
            table.check()

    def _describe(self) -> None:
        try:
            with pymysql.connect(**self._connection) as connection, connection.cursor() as cursor:
                for table in self._tables.values():
                    table.describe(cursor)
        except pymysql.Error as error:
            raise OriginError(str(error)) from None


def _read_row(table: Table, row: dict[str, Any], is_inserted: bool, change: Change) -> None:
    def keys_of(image: str) -> list[bytes | None] | None:
        nones = row[image + "none_sources"]
        return table.keys(row[image + "values"], {c for c in nones if nones[c] == COLS_BITMAP})

    old, new = map(keys_of, ("before_", "after_")) if "after_values" in row else [keys_of("")] * 2
    if old is None or new is None:  # as when a session logs minimal images
        change.is_sweeping = True
        return
    for before, after in zip(old, new, strict=True):
        change.stale += filter(None, {before, after})
        if after and (is_inserted or before != after):
            change.created.append(after)
