"""Builds the command table from the server's COMMAND reply and the exceptions."""

from collections.abc import Iterable
from typing import Any

from forebay.commands import exceptions
from forebay.commands.keys import KeyRange
from forebay.commands.spec import (
    ALONE,
    CLUSTER_BUILT_IN,
    NO_EFFECT,
    READS,
    WRITES,
    WRITES_ANY,
    Spec,
)
from forebay.commands.table import CommandTable
from forebay.resp.encoding import fields


def build_table(described: Iterable[Any] | None) -> CommandTable:
    """`described` is the RESP2 reply to COMMAND, or None where the server refuses it."""
    specs = {spec.name: spec for entry in described or [] for spec in _read_entry(entry)}
    exceptions.apply(specs, server_described=described is not None)
    for name, spec in specs.items():
        parent, _, subcommand = name.partition(b"|")
        if subcommand:
            subcommands = specs[parent].subcommands or {}
            subcommands[subcommand] = spec
            specs[parent].subcommands = subcommands
        spec.keyed_by_first = _keyed_by_first(spec)
    return CommandTable(list(specs.values()), exceptions.guess(b""), described is not None)


def _read_entry(entry: list[Any]) -> list[Spec]:
    name, arity, flags, first, last, step = entry[:6]
    tips, key_specs, subcommands = entry[7:10] if len(entry) >= 10 else ([], [], [])
    spec = Spec(name.lower(), arity, NO_EFFECT)
    spec.ranges = [run for described in key_specs if (run := _read_range(fields(described)))]
    if not spec.ranges and first > 0:
        spec.ranges = [KeyRange(first, last if last < 0 else last - first, step)]
    if b"readonly" in flags:
        spec.effect = READS
    elif b"module" in flags:
        spec.effect = WRITES_ANY
    elif b"write" in flags:
        spec.effect = WRITES if spec.ranges else WRITES_ANY
    spec.allowed_in_multi = b"no_multi" not in flags
    policies = dict(tip.partition(b":")[::2] for tip in tips)
    spec.merge = policies.get(b"response_policy", b"")
    if b"blocking" in flags:
        spec.handling = ALONE
    elif policies.get(b"request_policy") in (b"all_shards", b"all_nodes"):
        spec.handling = CLUSTER_BUILT_IN
    return [spec, *(found for child in subcommands for found in _read_entry(child))]


def _read_range(described: dict[bytes, Any]) -> KeyRange | None:
    begin = fields(fields(described[b"begin_search"])[b"spec"])
    find = fields(fields(described[b"find_keys"])[b"spec"])
    if not begin or not find:
        return None
    run = KeyRange(
        begin.get(b"index", begin.get(b"startfrom", 0)),
        find.get(b"lastkey", 0),
        find[b"keystep"],
        written=b"RO" not in described[b"flags"],
    )
    run.keyword = begin.get(b"keyword", b"").upper()
    run.share = find.get(b"limit", 0)
    run.count_at = find.get(b"keynumidx", -1)
    run.first_at = find.get(b"firstkey", 0)
    return run


def _keyed_by_first(spec: Spec) -> bool:
    if len(spec.ranges) != 1 or spec.guessed or abs(spec.arity) < 2:
        return False
    run = spec.ranges[0]
    return (run.index, run.last, run.keyword, run.count_at) == (1, 0, b"", -1)
