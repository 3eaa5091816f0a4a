"""Turns a mapped table's rows, as the binlog has them, into the keys that a query would give."""

from string import Formatter
from typing import Any, NamedTuple
from uuid import UUID

from pymysql.cursors import Cursor

from forebay.origin.sources import OriginError
from forebay.origin.sql import as_bytes

# The other types have no one spelling, or the binlog's differs from a query's.
_KEY_TYPES = frozenset(
    """tinyint smallint mediumint int bigint decimal year date datetime uuid enum char varchar
    tinytext text binary varbinary""".split()
)
_MISREAD_CHARSETS = ("ucs2", "utf16", "utf16le", "utf32")
_DESCRIBE = """
    SELECT column_name, data_type, column_type, character_set_name, character_octet_length
    FROM information_schema.columns WHERE table_schema = %s AND table_name = %s"""


class _Column(NamedTuple):
    kind: str
    declaration: str
    charset: str | None
    width: int | None

    def fits_a_key(self) -> bool:
        return self.kind in _KEY_TYPES and self.charset not in _MISREAD_CHARSETS

    def spell(self, value: Any) -> bytes:
        # The binlog trims the NULs at the end of these two.
        if self.kind == "uuid":
            return str(UUID(bytes=as_bytes(value).ljust(16, b"\0"))).encode()
        if self.kind == "binary":
            return as_bytes(value).ljust(self.width or 0, b"\0")
        return as_bytes(value)


class Table:
    def __init__(self, name: str, templates: list[str]) -> None:
        self._name = name
        self._templates = [[part[:2] for part in Formatter().parse(each)] for each in templates]
        self._wanted = {c for parts in self._templates for _, c in parts if c is not None}
        self._columns: dict[str, _Column] = {}
        self._fault = ""

    def describe(self, cursor: Cursor) -> None:
        cursor.execute(_DESCRIBE, self._name.split("."))
        self._columns = {name: _Column(*rest) for name, *rest in cursor.fetchall()}
        self._fault = self._find_fault()

    def check(self) -> None:
        if self._fault:
            raise OriginError(self._fault)

    def _find_fault(self) -> str:
        if missing := self._wanted - self._columns.keys():
            return f"{self._name} has no column {min(missing)!r} that this user can see"
        for name, column in self._columns.items():
            subject = f"{self._name}.{name} is {column.declaration} {column.charset or ''}".rstrip()
            if column.kind == "vector" or "COMPRESSED*/" in column.declaration:
                return f"{subject}, and a table with such a column cannot be followed"
            if name in self._wanted and not column.fits_a_key():
                return f"{subject}, which cannot be in a key; use a generated column of text"
        return ""

    def keys(self, row: dict[str, Any], left_out: set[str]) -> list[bytes | None] | None:
        """One for each template, which is None if a column is NULL. None if they are not known."""
        if self._fault or not self._wanted <= row.keys() - left_out:
            return None
        return [self._key(parts, row) for parts in self._templates]

    def _key(self, parts: list[tuple[str, str | None]], row: dict[str, Any]) -> bytes | None:
        key = b""
        for literal, column in parts:
            key += literal.encode()
            if column:
                if row[column] is None:
                    return None
                key += self._columns[column].spell(row[column])
        return key
