"""Every setting, with its default."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from forebay.config.addresses import Address, Upstream, parse_address, parse_upstream
from forebay.config.units import Duration, JitterAmount, Size

Mode = Literal["on", "off"]


def _comma_separated(value: object) -> object:
    return (
        [part.strip() for part in value.split(",") if part.strip()]
        if isinstance(value, str)
        else value
    )


def _switch_or_auto(value: object) -> object:
    if not isinstance(value, bool) and value != "auto":
        raise ValueError(f'{value!r} is not understood; write true, false or "auto"')
    return value


class CacheSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_default=True)

    max_memory: Annotated[Size, Field(default="64MiB", lt=2**62)]
    max_age: Annotated[Duration, Field(default="10s", gt=0)]


class RuleSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_default=True)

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
    upstream: Annotated[Upstream | None, NoDecode, BeforeValidator(parse_upstream)] = Field(
        default=None, validate_default=False
    )
    embedded: bool = False
    mode: Mode = "on"
    timeout: Annotated[Duration, Field(default="5s", gt=0)]
    cache_prefix: Annotated[list[str], NoDecode, BeforeValidator(_comma_separated)] = []
    cache: CacheSettings = Field(default_factory=lambda: CacheSettings.model_validate({}))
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
        if self.upstream and self.upstream.login and not self.listen.is_private():
            raise ValueError(
                f"anyone who reaches {self.listen} would act with the password in `upstream`: "
                "listen on loopback or a Unix socket, or leave the password to the clients"
            )
        prefixes = [rule.prefix for rule in self.rule]
        for place, prefix in enumerate(prefixes):
            if prefix in prefixes[:place]:
                raise ValueError(f"two rules have the prefix {prefix!r}: merge them")
        return self

    def all_rules(self) -> list[RuleSettings]:
        """The file's rules, and a default rule for each other `cache_prefix`."""
        rules = {rule.prefix: rule for rule in self.rule}
        for prefix in self.cache_prefix:
            rules.setdefault(prefix, RuleSettings.model_validate({"prefix": prefix}))
        return list(rules.values())
