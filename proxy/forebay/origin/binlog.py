"""Reads the binlog of MySQL or MariaDB, and says which keys each event makes stale."""

import random
import re
import time
from collections.abc import Callable, Iterator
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

from forebay.config.origin import TableSettings
from forebay.origin.mysql import connection_options
from forebay.origin.sources import OriginError
from forebay.origin.sql import parse_dsn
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
    present: list[bytes] = field(default_factory=list)  # those of them whose rows now exist
    sweep_cause: str = ""  # why any row of a mapped table may have changed
    position: tuple[str, int] | None = None  # where to resume, if this ends a transaction
    is_recent: bool = False


class Binlog:
    """All of it blocks, and raises OriginError."""

    def __init__(self, dsn: str, tables: list[TableSettings]) -> None:
        self._connection = connection_options(parse_dsn(dsn).set(database=""))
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
            pymysql_wrapper=_connect_once(),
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
            if event.event_type in _UNREADABLE_TYPES:
                change.sweep_cause = "a session logs compressed or partial rows"
        elif isinstance(event, QueryEvent):
            if self._sweeping.search(event.query) and not _HARMLESS.match(event.query):
                change.sweep_cause = "a statement may have changed a mapped table"
                self.describe_tables()  # if a column has changed again since, that sweeps too
            change.position = position if event.query == "COMMIT" or change.sweep_cause else None
        elif table := self._tables.get(f"{event.schema}.{event.table}"):
            for row in event.rows:
                _read_row(table, row, not isinstance(event, DeleteRowsEvent), change)
        return change

    def describe_tables(self) -> None:
        try:
            with pymysql.connect(**self._connection) as connection, connection.cursor() as cursor:
                for table in self._tables.values():
                    table.describe(cursor)
        except pymysql.Error as error:
            raise OriginError(str(error)) from None

    def key_shapes(self) -> list[re.Pattern[bytes]]:
        """This one does not block."""
        return [shape for table in self._tables.values() for shape in table.shapes()]


def _read_row(table: Table, row: dict[str, Any], remains: bool, change: Change) -> None:
    for image in ("before_", "after_") if "after_values" in row else ("",):
        nones = row[image + "none_sources"]
        keys = table.keys(row[image + "values"], {c for c in nones if nones[c] == COLS_BITMAP})
        if keys is None:
            change.sweep_cause = (
                "a row lacks a mapped column, as when a session logs minimal images"
            )
            return
        change.stale += keys
        # An update too, since it can bring a row into the query of the known IDs.
        change.present += keys if remains and image != "before_" else []


def _connect_once() -> Callable[..., Any]:
    """The library would reconnect by itself, perhaps to another server, at the same offset."""
    allowed = iter(("for the stream", "for its queries"))

    def connect(**options: Any) -> Any:
        if next(allowed, None) is None:
            raise OriginError("the connection to the database was lost")
        return pymysql.connect(**options)

    return connect
