"""What the subcommands share: their flags, and the way from those to an upstream."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from forebay.config.addresses import Address, Upstream
from forebay.config.loading import Layer
from forebay.config.settings import Settings
from forebay.embedded import embedded_server

ConfigOption = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="FOREBAY_CONFIG", help="A TOML file.")
]
UpstreamOption = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="Redis, such as redis://host:6379. Repeat for more seeds."),
]
EmbeddedOption = Annotated[
    bool, typer.Option("--embedded", help="Start a private Redis that ends with Forebay.")
]
CachePrefixOption = Annotated[
    list[str] | None,
    typer.Option(metavar="P", help="Protect keys that start with P. Can be repeated."),
]


def given(**flags: object) -> Layer:
    return {name: value for name, value in flags.items() if value not in (None, False, [])}


@contextmanager
def upstream_of(settings: Settings) -> Iterator[Upstream]:
    if settings.upstream:
        yield settings.upstream
    else:
        with embedded_server() as path:
            yield Upstream((Address(path=path),))


def allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
