"""The settings for identity, TLS, guards and limits."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from forebay.config.addresses import Address
from forebay.config.sections import Names, Section
from forebay.config.units import Duration, Size


def _existing(path: Path) -> Path:
    # The value is not repeated, in case a secret was put where its file's name belongs.
    if not path.is_file():
        raise ValueError(
            "there is no such file; give its path, absolute or from where Forebay runs"
        )
    return path


def _not_empty(secret: SecretStr) -> SecretStr:
    if not secret.get_secret_value():
        raise ValueError("it is empty; give a secret, or leave the key out")
    return secret


def _plain_prefixes(prefixes: list[str]) -> list[str]:
    if any(prefix.endswith("*") for prefix in prefixes):
        raise ValueError("these are prefixes and not patterns; leave out the *")
    return prefixes


def _roomy(size: int) -> int:
    if size < 4 * 2**20:
        raise ValueError('it is too small; give at least "4MiB"')
    return size


File = Annotated[Path, AfterValidator(_existing)]
Secret = Annotated[SecretStr, AfterValidator(_not_empty)]
Count = Annotated[int, Field(ge=0, lt=2**62)]


class CredentialsSettings(Section):
    username_file: File | None = None
    password_file: File | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.username_file and not self.password_file:
            raise ValueError("`username_file` needs `password_file` beside it")
        return self


class AuthSettings(Section):
    password: Secret | None = None
    password_file: File | None = None


class JwtSettings(Section):
    issuer: str = ""
    audience: str = ""
    jwks_url: str = ""
    key_file: File | None = None
    read_scope: str = "redis:read"
    write_scope: str = "redis:write"
    admin_scope: str = "redis:admin"

    @model_validator(mode="after")
    def _check(self) -> Self:
        complete = self.issuer and self.audience and bool(self.jwks_url) != bool(self.key_file)
        if self.model_fields_set and not complete:
            raise ValueError("give `issuer`, `audience`, and one of `jwks_url` and `key_file`")
        url = urlsplit(self.jwks_url)
        is_local = url.scheme == "http" and Address(url.hostname or "").is_private()
        if self.jwks_url and url.scheme != "https" and not is_local:
            raise ValueError("`jwks_url` must start with https://, unless it is on loopback")
        return self


class TlsSettings(Section):
    cert_file: File | None = None
    key_file: File | None = None
    ca_file: File | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file` beside it")
        return self


class UpstreamTlsSettings(TlsSettings):
    server_name: str = ""
    verify: bool = True


class GuardSettings(Section):
    namespace: Annotated[Names, AfterValidator(_plain_prefixes)] = Field(default_factory=list)
    deny: Names = Field(default_factory=list)
    throttle: bool = False
    rate_limit: Count = 0
    write_limit: Count = 50_000
    miss_limit: Count = 1000
    distinct_keys: Count = 100_000
    window: Annotated[Duration, Field(default="10s", gt=0)]


class LimitsSettings(Section):
    max_clients: Annotated[Count, Field(ge=1)] = 10_000
    max_buffers: Annotated[Size, Field(default="256MiB", lt=2**62), AfterValidator(_roomy)]
