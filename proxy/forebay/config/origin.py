"""The settings for what stands between a rule and its origin."""

import base64
from string import Formatter
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, SecretStr, model_validator

from forebay.config.sections import Names, Section
from forebay.config.security import Count, File, Secret
from forebay.config.units import Duration

DIALECTS = ("postgresql", "postgres", "mysql", "mariadb")


def _value(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError('write it in quotes, as text or as "base64:..."')
    if text.startswith("base64:"):
        return base64.b64decode(text.removeprefix("base64:"), validate=True)
    return text.encode()


def _dsn(dsn: SecretStr) -> SecretStr:
    if dsn.get_secret_value().partition("://")[0].partition("+")[0] not in DIALECTS:
        raise ValueError('write it like "postgresql://user:password@host/db", or with mysql://')
    return dsn


Value = Annotated[bytes, PlainValidator(_value)]
Dsn = Annotated[Secret, AfterValidator(_dsn)]


class LoaderSettings(Section):
    url: str = ""
    headers: dict[str, Secret] = Field(default_factory=dict)
    dsn: Dsn | None = None
    dsn_file: File | None = None
    query: str = ""
    id_type: Literal["text", "integer"] = "text"
    ttl: Annotated[Duration, Field(default="10m", ge=0.001)]
    preload_query: str = ""
    preload_file: File | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        has_database = bool(self.dsn or self.dsn_file)
        if bool(self.url) == bool(self.query):
            raise ValueError("give either `url`, or `dsn` and `query`")
        if (self.query or self.preload_query) and not has_database:
            raise ValueError("a query needs `dsn` or `dsn_file` beside it")
        url = urlsplit(self.url)
        if self.url and (url.scheme not in ("http", "https") or "{id}" not in url.path + url.query):
            raise ValueError('write `url` like "http://catalog/products/{id}"')
        if "{" in url.netloc:
            raise ValueError("`url` may not have the ID in its host")
        if self.query and ":id" not in self.query and "{id}" not in self.query:
            raise ValueError("`query` must have :id where the ID goes")
        return self


class OriginSettings(Section):
    concurrency: Count | None = None
    rate: Count = 0
    timeout: Annotated[Duration, Field(default="2s", ge=0.001)]
    failures: Annotated[Count, Field(ge=1)] = 5
    pause: Annotated[Duration, Field(default="5s")]


class KnownSettings(Section):
    new_ids: Literal["stream", "announced"] | None = None
    query: str = ""
    file: File | None = None
    dsn: Dsn | None = None
    dsn_file: File | None = None
    rebuild_every: Annotated[Duration, Field(default="1h", ge=1)]
    error_rate: Annotated[float, Field(ge=1e-9, le=0.5)] = 0.001

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.query) == bool(self.file):
            raise ValueError("give either `query` or `file`")
        if self.new_ids is None:
            raise ValueError(
                'new rows would stay hidden: set `new_ids = "stream"` if `forebay follow` runs, or '
                '"announced" if the application SETs each new key or sends FOREBAY KNOWN ADD'
            )
        return self


def template_prefix(template: str) -> str:
    """The text before the first column."""
    prefix = ""
    for literal, column, _, _ in Formatter().parse(template):
        prefix += literal
        if column is not None:
            break
    return prefix


class TableSettings(Section):
    name: str
    keys: Names

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name.count(".") != 1:
            raise ValueError('write `name` with its database, like "shop.products"')
        if not self.keys or not all(map(template_prefix, self.keys)):
            raise ValueError('each of `keys` must start with a prefix, like "product:{id}"')
        return self


class FollowSettings(Section):
    dsn: Dsn | None = None
    dsn_file: File | None = None
    name: str = "default"
    repeat_after: Annotated[Duration, Field(default="500ms", le=60)]
    sweep_rate: Annotated[Count, Field(ge=1)] = 1000
    table: list[TableSettings] = Field(default_factory=list)
