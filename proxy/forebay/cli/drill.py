"""`forebay drill`."""

from typing import Annotated

import typer
import uvloop

from forebay.cli.options import allow_many_sockets
from forebay.embedded import EmbeddedError

_BARS = " ▁▂▃▄▅▆▇█"


def drill(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[SCENARIO]...", help="All by default.")
    ] = None,
) -> None:
    """Run a cache's bad days with and without Forebay, on private servers, in a minute."""
    from rich import box
    from rich.console import Console
    from rich.progress import track
    from rich.table import Column, Table

    from forebay.drill.harness import run_scenario
    from forebay.drill.scenarios import SCENARIOS

    allow_many_sockets()
    if unknown := set(names or []) - SCENARIOS.keys():
        raise typer.BadParameter(
            f"there is no {unknown.pop()!r}; choose from {', '.join(SCENARIOS)}"
        )
    console = Console(width=max(Console().width, 120))
    runs = [(name, proxied) for name in names or SCENARIOS for proxied in (False, True)]
    results = {}
    try:
        for name, proxied in track(runs, "Drilling", console=console, transient=True):
            results[name, proxied] = uvloop.run(run_scenario(SCENARIOS[name], proxied))
    except EmbeddedError as error:
        typer.echo(f"forebay: {error}", err=True)
        raise typer.Exit(1) from None
    figures = "Requests, Errors, Origin queries, Peak a second, Redis commands, p50 ms, p99 ms"
    columns = [Column(heading, justify="right") for heading in figures.split(", ")]
    table = Table(
        Column("Scenario", no_wrap=True),
        "",
        *columns,
        Column("Origin load over time", no_wrap=True),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
    )
    for (name, proxied), result in results.items():
        top = max(1, *results[name, False].load, *results[name, True].load)
        chart = "".join(_BARS[-(-count * (len(_BARS) - 1) // top)] for count in result.load)
        counts = (
            result.requests,
            result.errors,
            result.queries,
            result.peak,
            result.redis_commands,
        )
        times = (f"{seconds * 1000:.1f}" for seconds in (result.p50, result.p99))
        first = ("", "Forebay") if proxied else (name, "direct")
        table.add_row(
            *first, *(f"{count:,}" for count in counts), *times, chart, end_section=proxied
        )
    console.print(table)
    for name in names or SCENARIOS:
        console.print(f"{name}: {SCENARIOS[name].story}", highlight=False, markup=False)
