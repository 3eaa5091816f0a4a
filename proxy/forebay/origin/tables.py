"""Turns a mapped table's rows, as the binlog has them, into the keys that a query would give."""

import re
from string import Formatter
from typing import Any, NamedTuple
from uuid import UUID

from pymysql.cursors import Cursor

from forebay.origin.sources import OriginError
from forebay.origin.sql import as_bytes

_INTEGERS = frozenset("tinyint smallint mediumint int bigint year".split())
# The other types have no one spelling, or the binlog's differs from a query's.
_KEY_TYPES = _INTEGERS | frozenset(
    "decimal date datetime uuid enum char varchar tinytext text binary varbinary".split()
)
_MISREAD_CHARSETS = ("ucs2", "utf16", "utf16le", "utf32")
_IS_VIEW = "SELECT 1 FROM information_schema.tables WHERE table_type = 'VIEW' AND "
_DESCRIBE = """
    SELECT column_name, data_type, column_type, character_set_name, character_octet_length
    FROM information_schema.columns WHERE """
_BY_NAME = "table_schema = %s AND table_name = %s"

_Template = list[tuple[str, str | None]]  # each text, and the column behind it


class _Column(NamedTuple):
    kind: str
    declaration: str
    charset: str | None
    width: int | None

    def fits_a_key(self) -> bool:
        if self.kind == "enum" and not self.declaration.isascii():
            return str(self.charset).startswith("utf8")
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

    def describe(self, cursor: Cursor) -> None:
        """Raises OriginError if the table cannot be followed."""
        if cursor.execute(_IS_VIEW + _BY_NAME, self._name.split(".")):
            raise OriginError(f"{self._name} is a view; map the tables under it")
        cursor.execute(_DESCRIBE + _BY_NAME, self._name.split("."))
        columns = {name: _Column(*rest) for name, *rest in cursor.fetchall()}
        if missing := self._wanted - columns.keys():
            raise OriginError(f"{self._name} has no column {min(missing)!r} that this user can see")
        for name, column in columns.items():
            subject = f"{self._name}.{name} is {column.declaration} {column.charset or ''}".rstrip()
            if column.kind == "vector" or "COMPRESSED*/" in column.declaration:
                raise OriginError(f"{subject}, and a table with such a column cannot be followed")
            if name in self._wanted and not column.fits_a_key():
                raise OriginError(f"{subject}, which cannot be in a key; map a generated column")
        self._columns = columns

    def keys(self, row: dict[str, Any], left_out: set[str]) -> list[bytes] | None:
        """None if they cannot be told. A template with a NULL in it gives none."""
        if not self._wanted <= row.keys() - left_out:
            return None
        return [
            b"".join(
                text.encode() + (self._columns[column].spell(row[column]) if column else b"")
                for text, column in parts
            )
            for parts in self._templates
            if all(row[column] is not None for _, column in parts if column)
        ]

    def shapes(self) -> list[re.Pattern[bytes]]:
        """For each template, what matches the key of any row."""
        return [re.compile(self._shape(parts), re.DOTALL) for parts in self._templates]

    def _shape(self, parts: _Template) -> bytes:
        shape = b""
        for text, column in parts:
            shape += re.escape(text.encode())
            if column:
                shape += rb"-?\d+" if self._columns[column].kind in _INTEGERS else b".*"
        return shape
