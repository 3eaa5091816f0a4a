"""The `forebay` command."""

from typing import Annotated

import typer

from forebay import __version__
from forebay.cli.check import check
from forebay.cli.drill import drill
from forebay.cli.follow import follow
from forebay.cli.invalidate import invalidate
from forebay.cli.serve import serve
from forebay.cli.top import top

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for subcommand in (serve, check, top, drill, invalidate, follow):
    app.command()(subcommand)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"forebay {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Forebay, a caching sidecar proxy for Redis."""


def main() -> None:
    app(prog_name="forebay")
