"""`forebay serve`."""

import logging
import resource
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from forebay import __version__, app
from forebay.config.addresses import Address, Upstream
from forebay.config.loading import ConfigError, load_settings
from forebay.config.settings import RuleSettings, Settings
from forebay.embedded import EmbeddedError, embedded_server
from forebay.identity.files import FileError
from forebay.native import is_compiled


def serve(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", envvar="FOREBAY_CONFIG", help="A TOML file.")
    ] = None,
    upstream: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", help="Redis, such as redis://host:6379. Repeat for more seeds."
        ),
    ] = None,
    embedded: Annotated[
        bool, typer.Option("--embedded", help="Start a private Redis that ends with Forebay.")
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDR", help="host:port or unix:/path.", show_default="127.0.0.1:6380"
        ),
    ] = None,
    admin: Annotated[
        str | None,
        typer.Option(metavar="ADDR", help="For metrics and probes.", show_default="127.0.0.1:9380"),
    ] = None,
    cache_prefix: Annotated[
        list[str] | None,
        typer.Option(metavar="P", help="Protect keys that start with P. Can be repeated."),
    ] = None,
) -> None:
    """Run the proxy. Flags win over FOREBAY_* variables, which win over the file."""
    flags = {
        "upstream": upstream or None,
        "embedded": embedded or None,
        "listen": listen,
        "admin": admin,
        "cache_prefix": cache_prefix or None,
    }
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    _allow_many_sockets()
    try:
        settings = load_settings(config, {k: v for k, v in flags.items() if v is not None})
        with ExitStack() as stack:
            target = settings.upstream or Upstream(
                (Address(path=stack.enter_context(embedded_server())),)
            )
            uvloop.run(app.serve(settings, target, partial(_announce, settings, target)))
    except (ConfigError, FileError, EmbeddedError, app.StartError) as error:
        typer.echo(f"forebay: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, ConfigError | FileError) else 1) from None


def _allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _announce(settings: Settings, upstream: Upstream, listen: Address, admin: Address) -> None:
    dial = f"-s {listen.path}" if listen.path else f"-h {listen.host} -p {listen.port}"
    dial += " --cert FILE --key FILE" * bool(settings.tls.ca_file)
    dial += " --tls" * bool(settings.tls.cert_file) + " --askpass" * settings.checks_logins()
    rules = settings.all_rules()
    lines = [
        f"Forebay {__version__}, request path {'compiled' if is_compiled() else 'interpreted'}",
        f"listening  {listen}{' (TLS)' if settings.tls.cert_file else ''}",
        f"admin      {admin if admin.path else f'http://{admin}'}  /metrics /healthz /readyz",
        f"upstream   {upstream}{'' if settings.upstream else ' (embedded; nothing is saved)'}",
    ]
    if settings.mode == "off":
        lines.append('mode       "off": everything is forwarded, and TTLs are untouched')
    elif rules:
        lines += [_describe(rule) for rule in rules]
    else:
        lines += [
            "no rule    TTLs are untouched, and hot keys are cached but never stale.",
            "           To protect cached data from stampedes, add --cache-prefix PREFIX",
            "           or a [[rule]] in the config file.",
        ]
    typer.echo("\n".join([*lines, f"try        redis-cli {dial} FOREBAY STATS"]))


def _describe(rule: RuleSettings) -> str:
    prefix = f"{rule.prefix!r}" if rule.prefix else "every key"
    if rule.mode == "off":
        return f"exempt     {prefix}"
    parts = [
        f"at most {rule.max_staleness:g}s stale" if rule.max_staleness else "never stale",
        f"jitter {rule.jitter}" if any(rule.jitter) else "no jitter",
        f"grace {rule.grace:g}s for {rule.grace_for} keys" if rule.grace else "no grace copies",
    ]
    if rule.bloom and not rule.max_staleness:
        parts.append("no Bloom filter (it needs staleness)")
    elif rule.bloom:
        parts.append("Bloom filter on demand" if rule.bloom == "auto" else "Bloom filter")
    if rule.stale_if_error:
        parts.append(f"served {rule.stale_if_error:g}s into an outage")
    if rule.double_delete:
        parts.append(f"deleted again after {rule.double_delete:g}s")
    return f"protected  {prefix}: {', '.join(parts)}"
