"""`forebay serve`."""

import logging
import signal
from functools import partial
from typing import Annotated

import typer
import uvloop

from forebay import __version__, app
from forebay.cli.logs import start_logging
from forebay.cli.options import (
    CachePrefixOption,
    ConfigOption,
    EmbeddedOption,
    UpstreamOption,
    allow_many_sockets,
    given,
    upstream_of,
)
from forebay.config.addresses import Address, Upstream
from forebay.config.loading import ConfigError
from forebay.config.settings import RuleSettings, Settings
from forebay.config.source import SettingsSource
from forebay.embedded import EmbeddedError
from forebay.identity.files import FileError
from forebay.native import is_compiled

log = logging.getLogger("forebay.start")


def serve(
    config: ConfigOption = None,
    upstream: UpstreamOption = None,
    embedded: EmbeddedOption = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDR", help="host:port or unix:/path.", show_default="127.0.0.1:6380"
        ),
    ] = None,
    admin: Annotated[
        str | None,
        typer.Option(
            metavar="ADDR",
            help="For the dashboard, metrics and probes.",
            show_default="127.0.0.1:9380",
        ),
    ] = None,
    cache_prefix: CachePrefixOption = None,
) -> None:
    """Run the proxy. Flags win over FOREBAY_* variables, which win over the file."""
    flags = given(
        upstream=upstream, embedded=embedded, listen=listen, admin=admin, cache_prefix=cache_prefix
    )
    start_logging()
    allow_many_sockets()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until it means "reload"
    try:
        source = SettingsSource(config, flags)
        settings = source.first
        with upstream_of(settings) as target:
            uvloop.run(app.serve(source, target, partial(_announce, settings, target)))
    except (ConfigError, FileError, EmbeddedError, app.StartError) as error:
        log.error("forebay: %s", error)
        raise typer.Exit(2 if isinstance(error, ConfigError | FileError) else 1) from None


def _announce(settings: Settings, upstream: Upstream, listen: Address, admin: Address) -> None:
    dial = f"-s {listen.path}" if listen.path else f"-h {listen.host} -p {listen.port}"
    dial += " --cert FILE --key FILE" * bool(settings.tls.ca_file)
    dial += " --tls" * bool(settings.tls.cert_file) + " --askpass" * settings.checks_logins()
    rules = settings.all_rules()
    lines = [
        f"Forebay {__version__}, request path {'compiled' if is_compiled() else 'interpreted'}",
        f"listening  {listen}{' (TLS)' if settings.tls.cert_file else ''}",
        f"admin      {admin if admin.path else f'http://{admin}'}  the dashboard, and /metrics",
        f"upstream   {upstream}{'' if settings.upstream else ' (embedded; nothing is saved)'}",
    ]
    if settings.mode == "off":
        lines.append('mode       "off": everything is forwarded, and TTLs are untouched')
    elif settings.mode == "observe":
        lines.append('mode       "observe": everything is forwarded; see what the rules would save')
    elif rules:
        lines += [_describe(rule) for rule in rules]
    else:
        lines += [
            "no rule    TTLs are untouched, and hot keys are cached but never stale.",
            "           To protect cached data from stampedes, add --cache-prefix PREFIX",
            "           or a [[rule]] in the config file.",
        ]
    for line in [*lines, f"try        redis-cli {dial} FOREBAY STATS"]:
        log.info("%s", line)


def _describe(rule: RuleSettings) -> str:
    prefix = f"{rule.prefix!r}" if rule.prefix else "every key"
    if rule.mode == "off":
        return f"exempt     {prefix}"
    if rule.mode == "observe":
        return f"observed   {prefix}"
    parts = [
        f"at most {rule.max_staleness:g}s stale" if rule.max_staleness else "never stale",
        f"jitter {rule.jitter}" if any(rule.jitter) else "no jitter",
        f"grace {rule.grace:g}s for {rule.grace_for} keys" if rule.grace else "no grace copies",
    ]
    if rule.bloom and not rule.max_staleness:
        parts.append("no Bloom filter (it needs staleness)")
    elif rule.bloom:
        parts.append("Bloom filter on demand" if rule.bloom == "auto" else "Bloom filter")
    parts += ["loader"] * bool(rule.loader) + ["known IDs"] * bool(rule.known)
    if rule.stale_if_error:
        parts.append(f"served {rule.stale_if_error:g}s into an outage")
    if rule.double_delete:
        parts.append(f"deleted again after {rule.double_delete:g}s")
    return f"protected  {prefix}: {', '.join(parts)}"
