"""`forebay invalidate`."""

import asyncio
import logging
import os
from typing import Annotated

import typer
import uvloop

from forebay.cache.rules import OWN_PREFIX
from forebay.cli.options import ConfigOption, UpstreamOption, given
from forebay.config.loading import ConfigError, load_settings
from forebay.config.settings import Settings
from forebay.guards.audit import as_text
from forebay.identity.files import FileError
from forebay.origin.sweep import sweep
from forebay.resp.encoding import ReplyError
from forebay.upstream.connecting import connect

_SHOWN = 10


def invalidate(
    pattern: Annotated[str, typer.Argument(help="As for SCAN MATCH, such as 'product:*'.")],
    config: ConfigOption = None,
    upstream: UpstreamOption = None,
    rate: Annotated[int, typer.Option(min=1, help="Keys a second.")] = 1000,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count and show; delete nothing.")
    ] = False,
) -> None:
    """Delete the keys that match, and their grace copies, on every primary and at a gentle pace."""
    logging.basicConfig(level=logging.ERROR)
    try:
        settings = load_settings(config, given(upstream=upstream))
        uvloop.run(_invalidate(settings, os.fsencode(pattern), rate, dry_run))
    except (ConfigError, FileError, ReplyError) as error:
        typer.echo(f"forebay: {error}", err=True)
        raise typer.Exit(1 if isinstance(error, ReplyError) else 2) from None


async def _invalidate(settings: Settings, pattern: bytes, rate: int, dry_run: bool) -> None:
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    if settings.upstream is None:
        raise ConfigError("an embedded server cannot be reached from here; give --upstream")
    topology = connect(settings, settings.upstream)
    while not topology.known:
        if topology.trouble:
            raise ReplyError(topology.trouble)
        await asyncio.sleep(0.01)
    keys = companions = 0
    columns = SpinnerColumn(), TextColumn("{task.completed:,.0f} keys"), TimeElapsedColumn()
    try:
        with Progress(*columns, transient=True) as progress:
            task = progress.add_task("")
            async for found in sweep(topology, pattern, rate, dry_run):
                ordinary = [key for key in found if not key.startswith(OWN_PREFIX)]
                for key in ordinary[: max(_SHOWN - keys, 0) * dry_run]:
                    progress.console.print(as_text(key), markup=False, highlight=False, emoji=False)
                keys, companions = keys + len(ordinary), companions + len(found) - len(ordinary)
                progress.update(task, completed=keys)
    finally:
        verb = "would delete" if dry_run else "deleted"
        typer.echo(f"{verb} {keys:,} keys, and {companions:,} grace copies and leases")
