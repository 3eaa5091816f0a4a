"""`forebay check`."""

import asyncio
import logging
import shlex
from dataclasses import replace
from typing import Annotated

import typer
import uvloop

from forebay.cli.options import (
    CachePrefixOption,
    ConfigOption,
    EmbeddedOption,
    UpstreamOption,
    given,
    upstream_of,
)
from forebay.config.addresses import Upstream
from forebay.config.loading import ConfigError, load_settings
from forebay.config.security import CredentialsSettings
from forebay.config.settings import Settings
from forebay.embedded import EmbeddedError
from forebay.identity.files import FileError
from forebay.identity.logins import Logins
from forebay.identity.tls import listener_context
from forebay.permissions import Verdict, check_features, is_shut_out
from forebay.upstream.connecting import connect


def check(
    config: ConfigOption = None,
    upstream: UpstreamOption = None,
    embedded: EmbeddedOption = False,
    cache_prefix: CachePrefixOption = None,
    user: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Check as this Redis user. Asks for the password."),
    ] = None,
) -> None:
    """Validate the settings, reach upstream, and say which features it permits.

    It changes no data. It exits with 2 for bad settings, and with 1 if they need what is refused.
    """
    logging.basicConfig(level=logging.ERROR)
    logging.getLogger("forebay.config").setLevel(logging.WARNING)
    try:
        flags = given(upstream=upstream, embedded=embedded, cache_prefix=cache_prefix)
        settings = load_settings(config, flags)
        Logins(settings.auth, settings.jwt)
        if settings.tls.cert_file:
            listener_context(settings.tls)
        typer.echo(f"ok       settings: mode {settings.mode}, {len(settings.all_rules())} rules")
        with upstream_of(settings) as target:
            if user is not None:
                password = typer.prompt(f"Password of {user}", hide_input=True, err=True)
                target = replace(target, login=(user.encode(), password.encode()))
                settings.credentials = CredentialsSettings()
            passed = uvloop.run(_check_upstream(settings, target))
    except (ConfigError, FileError, EmbeddedError) as error:
        typer.echo(f"forebay: {error}", err=True)
        raise typer.Exit(1 if isinstance(error, EmbeddedError) else 2) from None
    raise typer.Exit(0 if passed else 1)


async def _check_upstream(settings: Settings, target: Upstream) -> bool:
    topology = connect(settings, target)
    while not topology.known and not topology.trouble:  # discovery has its own deadline
        await asyncio.sleep(0.01)
    if not topology.known:
        typer.echo(f"FAILED   upstream: {topology.trouble}")
        if topology.needs_password:
            typer.echo("         If clients bring their own logins, check each with --user NAME.")
        elif "CLUSTER SLOTS" in topology.trouble:
            typer.echo("         The user needs +cluster|slots.")
        return False
    kind = (
        f"a Cluster of {len(topology.primaries)} primaries" if topology.clustered else "one server"
    )
    typer.echo(f"ok       upstream: {target}, {kind}")
    rules = [rule for rule in settings.all_rules() if rule.mode != "off"]
    foreign = [rule for rule in rules if await is_shut_out(topology, rule)]
    if foreign != rules:  # if it is shut out of all, that is hardly meant
        for rule in foreign:
            typer.echo(f"skipped  {rule.prefix!r}: this user has no access to its keys")
            rules.remove(rule)
    verdicts = await check_features(topology, rules)
    for verdict in verdicts:
        typer.echo(_describe(verdict))
    missing = [right for each in verdicts if each.is_needed for right in each.missing]
    if missing:
        credentials = topology.profile.credentials
        name = credentials.login.user.decode(errors="replace") if credentials else "default"
        line = shlex.join(["ACL", "SETUSER", name, *dict.fromkeys(missing)])
        typer.echo(f"\nTo grant what is missing, run on every node:\n    {line}")
    return all(verdict.works() or not verdict.is_needed for verdict in verdicts)


def _describe(verdict: Verdict) -> str:
    if verdict.works():
        return f"ok       {verdict.feature}"
    causes = ["needs " + " ".join(verdict.missing)] * bool(verdict.missing) + verdict.refusals
    return (
        f"{'REFUSED' if verdict.is_needed else 'optional':8} {verdict.feature}: {'; '.join(causes)}"
    )
