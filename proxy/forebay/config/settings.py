"""Every setting, with its default."""

import logging
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from forebay.config.addresses import Address, Upstream, parse_address, parse_upstream
from forebay.config.origin import (
    FollowSettings,
    KnownSettings,
    LoaderSettings,
    OriginSettings,
    TableSettings,
    Value,
)
from forebay.config.sections import Names, Section
from forebay.config.security import (
    AuthSettings,
    CredentialsSettings,
    GuardSettings,
    JwtSettings,
    LimitsSettings,
    Secret,
    TlsSettings,
    UpstreamTlsSettings,
)
from forebay.config.units import Duration, JitterAmount, Size

log = logging.getLogger(__name__)

Mode = Literal["on", "observe", "off"]
_LOADS_AT_ONCE = 32


def _switch_or_auto(value: object) -> object:
    if not isinstance(value, bool) and value != "auto":
        raise ValueError(f'{value!r} is not understood; write true, false or "auto"')
    return value


class CacheSettings(Section):
    max_memory: Annotated[Size, Field(default="64MiB", lt=2**62)]
    max_age: Annotated[Duration, Field(default="10s", gt=0)]


class RuleSettings(Section):
    prefix: str
    mode: Mode = "on"
    max_staleness: Annotated[Duration, Field(default="500ms")]
    jitter: Annotated[JitterAmount, Field(default="10%")]
    grace: Annotated[Duration, Field(default="30s")]
    grace_for: Literal["hot", "all"] = "hot"
    lease: Annotated[Duration, Field(default="5s", ge=0.001)]
    rebuild_wait: Annotated[Duration, Field(default="500ms")]
    fills_with_nx: bool = False
    stale_if_error: Annotated[Duration, Field(default="0s")]
    double_delete: Annotated[Duration, Field(default="0s")]
    bloom: Annotated[bool | Literal["auto"], BeforeValidator(_switch_or_auto)] = False
    bloom_error_rate: Annotated[float, Field(ge=1e-9, le=0.5)] = 0.01
    null_value: Value | None = None
    null_ttl: Annotated[Duration, Field(default="60s", ge=0.001)]
    fallback_value: Value | None = None
    read_replicas: bool = False
    spread_copies: bool = False
    loader: LoaderSettings | None = None
    origin: Annotated[OriginSettings, Field(default={})]
    known: KnownSettings | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prefix.endswith("*"):
            log.warning("the prefix %r is not a pattern: its * matches only a *", self.prefix)
        if (self.known or self.read_replicas or self.spread_copies) and not self.max_staleness:
            raise ValueError("known IDs and spread reads need a `max_staleness` above zero")
        if self.known and not self.loader and self.null_value is None:
            raise ValueError(
                "[rule.known] needs `null_value` or a loader: a nil would only send the "
                "application to its database"
            )
        has_database = self.loader and (self.loader.dsn or self.loader.dsn_file)
        known = self.known
        if (
            known
            and known.query
            and known.new_ids != "stream"
            and not (known.dsn or known.dsn_file or has_database)
        ):
            raise ValueError("`known.query` needs a `dsn` beside it, or in the loader")
        return self

    def concurrency(self) -> int:
        given = self.origin.concurrency
        return given if given is not None else _LOADS_AT_ONCE * bool(self.loader)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FOREBAY_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid"
    )

    listen: Annotated[
        Address, NoDecode, PlainValidator(parse_address), Field(default="127.0.0.1:6380")
    ]
    admin: Annotated[
        Address, NoDecode, PlainValidator(parse_address), Field(default="127.0.0.1:9380")
    ]
    admin_token: Secret | None = None
    upstream: Annotated[Upstream | None, NoDecode, BeforeValidator(parse_upstream)] = Field(
        default=None, validate_default=False
    )
    embedded: bool = False
    mode: Mode = "on"
    timeout: Annotated[Duration, Field(default="5s", gt=0)]
    drain: Annotated[Duration, Field(default="5s")]
    cache_prefix: Names = []
    cache: Annotated[CacheSettings, Field(default={})]
    credentials: Annotated[CredentialsSettings, Field(default={})]
    auth: Annotated[AuthSettings, Field(default={})]
    jwt: Annotated[JwtSettings, Field(default={})]
    tls: Annotated[TlsSettings, Field(default={})]
    upstream_tls: Annotated[UpstreamTlsSettings, Field(default={})]
    guard: Annotated[GuardSettings, Field(default={})]
    limits: Annotated[LimitsSettings, Field(default={})]
    follow: Annotated[FollowSettings, Field(default={})]
    rule: list[RuleSettings] = []

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return (sources["init_settings"],)  # `load_settings` does the layering

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.upstream is None and not self.embedded:
            raise ValueError(
                "there is no upstream: give --upstream URL (or `upstream` in the file), "
                "or try Forebay with --embedded"
            )
        self._check_access()
        prefixes = [rule.prefix for rule in self.rule]
        for place, prefix in enumerate(prefixes):
            if prefix in prefixes[:place]:
                raise ValueError(f"two rules have the prefix {prefix!r}: merge them")
        return self

    def _check_access(self) -> None:
        login = self.upstream.login if self.upstream else None
        if login and login[1] and self.credentials.password_file:
            raise ValueError("the password is in `upstream` and in [credentials]: keep one")
        if self.upstream_tls.model_fields_set and not (self.upstream and self.upstream.tls):
            raise ValueError("[upstream_tls] needs an `upstream` that starts with rediss")
        if self.tls.ca_file and not self.tls.cert_file:
            raise ValueError("`tls.ca_file` needs `tls.cert_file`, the listener's own certificate")
        holds_secret = login or self.credentials.password_file or self.upstream_tls.cert_file
        is_guarded = self.listen.is_private() or self.checks_logins() or self.tls.ca_file
        if holds_secret and not is_guarded:
            raise ValueError(
                f"`listen`: anyone who reaches {self.listen} would act with the sidecar's "
                "credentials: listen on loopback or a Unix socket, or have clients authenticate "
                "with [auth], [jwt] or `tls.ca_file`"
            )

    def checks_logins(self) -> bool:
        return bool(self.auth.password or self.auth.password_file or self.jwt.issuer)

    def all_rules(self) -> list[RuleSettings]:
        """The file's rules, and a default rule for each other `cache_prefix`."""
        rules = {rule.prefix: rule for rule in self.rule}
        for prefix in self.cache_prefix:
            rules.setdefault(prefix, RuleSettings.model_validate({"prefix": prefix}))
        return list(rules.values())


SECTIONS: dict[str, type[Section]] = {
    "rule": RuleSettings,
    "rule.loader": LoaderSettings,
    "rule.origin": OriginSettings,
    "rule.known": KnownSettings,
    "follow.table": TableSettings,
}
SECTIONS |= {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
