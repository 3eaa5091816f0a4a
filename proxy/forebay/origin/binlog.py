"""Reads the binlog of MySQL or MariaDB, and says which keys each event makes stale."""

import random
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from string import Formatter
from typing import Any

import pymysql
from pymysqlreplication import BinLogStreamReader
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
from forebay.origin.sql import as_bytes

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
        self._templates: dict[str, list[str]] = {}
        self._widths: dict[str, dict[str, int]] = {}  # the binlog trims a BINARY column's NULs
        for table in tables:
            self._templates.setdefault(table.name, []).extend(table.keys)
        names = "|".join(re.escape(name.partition(".")[2]) for name in self._templates)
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
            only_tables=[name.partition(".")[2] for name in self._templates],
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
        else:
            try:
                self._read_rows(event, change)
            except KeyError:  # the row lacks a column, as when a session logs minimal images
                change.is_sweeping = True
        return change

    def _read_rows(self, event: Any, change: Change) -> None:
        table = f"{event.schema}.{event.table}"
        for row in event.rows:
            for template in self._templates.get(table, []):
                images = ("before_values", "after_values") if "after_values" in row else ("values",)
                keys = [_key(template, row[image], self._widths[table]) for image in images]
                change.stale += filter(None, dict.fromkeys(keys))
                is_new = isinstance(event, WriteRowsEvent) or keys[0] != keys[-1]
                change.created += filter(None, keys[-1:] * is_new)

    def check_columns(self) -> None:
        """A template that names no column of its table would otherwise sweep on every row."""
        try:
            with pymysql.connect(**self._connection) as connection, connection.cursor() as cursor:
                for name, templates in self._templates.items():
                    cursor.execute(
                        "SELECT column_name, IF(data_type = 'binary', character_octet_length, 0) "
                        "FROM information_schema.columns "
                        "WHERE table_schema = %s AND table_name = %s",
                        name.split("."),
                    )
                    self._widths[name] = {key: int(width) for key, width in cursor.fetchall()}
                    columns = set(self._widths[name])
                    wanted = {part[1] for each in templates for part in Formatter().parse(each)}
                    if missing := sorted(each for each in wanted - columns if each is not None):
                        raise OriginError(
                            f"{name} has no column {missing[0]!r} that this user can see"
                        )
        except pymysql.Error as error:
            raise OriginError(str(error)) from None


def _key(template: str, row: dict[str, Any], widths: dict[str, int]) -> bytes | None:
    """None if one of its columns is NULL."""
    key = b""
    for literal, column, _, _ in Formatter().parse(template):
        key += literal.encode()
        if column is not None:
            if row[column] is None:
                return None
            key += as_bytes(row[column]).ljust(widths.get(column, 0), b"\0")
    return key
