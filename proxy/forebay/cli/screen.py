"""Draws a status for `forebay top`. Names only ever go into Text, which has no markup."""

from typing import Any

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

_PLACES = {
    "local": ("Local cache", "green"),
    "filter": ("Filter", "magenta"),
    "grace": ("Grace copy", "yellow"),
    "redis": ("Redis", "blue"),
    "origin": ("Origin", "red"),
}
_BAR_WIDTH = 30
_LISTED = 4


def draw(status: dict[str, Any]) -> RenderableType:
    latency, cache = status["latency"], status["cache"]
    head = (
        f"Forebay {status['version']}, mode {status['mode']}, clients: {status['clients']:,}, "
        f"{cache['keys']:,} keys cached in {decimal(cache['bytes'])}\n"
        f"{status['commands_per_second']:,.0f} commands a second in, "
        f"{status['upstream_commands_per_second']:,.0f} out; "
        f"load taken off Redis {_share(status['load_taken_off'])}\n"
        f"Redis answers half in {_time(latency['p50'])}, and 99% in {_time(latency['p99'])}"
    )
    rules = [
        (r["prefix"], r["mode"], f"{r['reads']:,}", _share(r["local_share"]), r["remark"])
        for r in status["rules"]
    ]
    nodes = [(n["node"], n["state"], str(n["links"]), _time(n["p99"])) for n in status["nodes"]]
    return Group(
        Text(head, "bold"),
        *(Text(trouble, "bold red") for trouble in status["troubles"]),
        _answered(status["answered"]),
        Columns(_names(status["names"])),
        _table(["Node", "State", ">Links", ">99%"], nodes),
        _table(["Rule", "Mode", ">Reads", ">Local", ""], rules),
    )


def _answered(rates: dict[str, float]) -> Table:
    table, total = _table(["Answered by", ">A second", ">Share", ""], []), sum(rates.values())
    for place, (title, color) in _PLACES.items():
        share = rates[place] / total if total else None
        bar = Text("█" * round((share or 0) * _BAR_WIDTH), color)
        table.add_row(title, f"{rates[place]:,.0f}", _share(share), bar)
    return table


def _names(names: dict[str, Any] | None) -> list[RenderableType]:
    if names is None:
        return [Text("Key names are shown on loopback, or with --token.")]
    hot = [(each["key"], f"{each['rate']:,.0f}") for each in names["hot"]]
    big = [(each["key"], decimal(each["bytes"])) for each in names["big"]]
    bare = [(each["prefix"], f"{each['refills']:,}") for each in names["prefixes"]]
    return [
        _table(["Hot key", ">A second"], hot[:_LISTED]),
        _table(["Big key", ">Size"], big[:_LISTED]),
        _table(["Needs a rule", ">Fills"], bare[:_LISTED]),
    ]


def _table(headings: list[str], rows: list[Any]) -> Table:
    """A heading that starts with > is for numbers."""
    columns = [
        Column(text.lstrip(">"), justify="right" if ">" in text else "left", overflow="fold")
        for text in headings
    ]
    table = Table(*columns, box=None, header_style="bold underline")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _share(part: float | None) -> str:
    return "-" if part is None else f"{part:.0%}"


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1000:g} ms"
