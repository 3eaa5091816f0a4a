"""Tries each feature's commands on every primary, in forms that touch nobody's data."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field

from forebay.commands.slots import slot_tag
from forebay.config.settings import RuleSettings
from forebay.rebuild.companions import companion_of
from forebay.resp.encoding import command
from forebay.resp.replies import without_arguments
from forebay.upstream.lane import Lane
from forebay.upstream.node import Node
from forebay.upstream.redirects import is_outage
from forebay.upstream.request import NOBODY
from forebay.upstream.scanning import literal_pattern
from forebay.upstream.topology import Topology

# Upstream checks permission first, so these mean that it was given.
_PERMITTED = (
    b"-MOVED",
    b"-ASK",
    b"-ERR invalid expire",
    b"-ERR wrong number",
    b"-ERR no such key",
    b"-WRONGTYPE",
    b"-ERR unknown command 'hpttl'",  # then no field can have a TTL
)
# Those that cannot be tried harmlessly write a key that nobody reads, and the last removes it.
_ORIGIN = (
    "set KEY v ex 0, hgetall KEY, lindex KEY 0, ltrim KEY 0 0, getrange KEY 0 0, strlen KEY, "
    "exists KEY, persist KEY, rename KEY KEY, hsetnx KEY f v, lpush KEY v, append KEY v, unlink KEY"
)
_ORIGIN_KEYS = ("~forebay:origin:*", "~forebay:known:*")


@dataclass
class _Feature:
    name: str
    commands: str  # with commas between; KEY stands for `key`
    key: bytes = b""
    key_patterns: tuple[str, ...] = ()  # the ACL rules that cover it; none where any key would do
    is_needed: bool = True


@dataclass
class Verdict:
    feature: str
    is_needed: bool
    missing: list[str] = field(default_factory=list)  # ACL rules
    refusals: list[str] = field(default_factory=list)  # which no ACL rule would help

    def works(self) -> bool:
        return not self.missing and not self.refusals


async def check_features(topology: Topology, rules: list[RuleSettings]) -> list[Verdict]:
    verdicts: dict[str, Verdict] = {}
    for node in topology.primaries:
        for feature in _features(topology, node, rules):
            verdict = verdicts.setdefault(feature.name, Verdict(feature.name, feature.is_needed))
            await _try(topology, node, feature, verdict)
    return list(verdicts.values())


async def is_shut_out(topology: Topology, rule: RuleSettings) -> bool:
    """Whether the user may neither read nor write the keys of the rule."""
    key = rule.prefix.encode() + secrets.token_hex(8).encode()
    lane = Lane(topology, topology.profile, NOBODY)
    frames = command("GET", key), command("SET", key, "v", "EX", 0)
    replies = [await lane.call(frame, topology.slot_of(key)) for frame in frames]
    return all(each.startswith(b"-NOPERM") for each in replies) and b"to access" in replies[0]


def _features(topology: Topology, node: Node, rules: list[RuleSettings]) -> Iterator[_Feature]:
    slot = topology.slot_owned_by(node)
    tag = slot_tag(slot)
    unused = secrets.token_hex(8).encode()
    yield _Feature("routing", "command" + ", cluster nodes" * topology.clustered)
    yield _Feature("local cache", "client tracking on, ping, pttl KEY", tag + unused)
    if topology.table.knows(b"hpttl"):
        yield _Feature("local cache for hashes", "hpttl KEY fields 1 f", tag + unused)
    yield _Feature("noticing a SWAPDB or a demotion", "info replication")
    for rule in rules:
        key, prefix = rule.prefix.encode() + tag + unused, repr(rule.prefix)
        pattern = literal_pattern(rule.prefix.encode()).decode() + "*"
        reads = "get KEY, psetex KEY 0 v, pexpire KEY 1"
        yield _Feature(f"{prefix} reads and jitter", reads, key, (f"~{pattern}",))
        yield _Feature(
            f"{prefix} leases and grace copies",
            "eval return 1 KEY, unlink KEY, time, pexpiretime KEY, pexpireat KEY 1, hget KEY f, "
            "hmget KEY f, hset KEY f v unpaired, hdel KEY f",
            companion_of(key, slot),
            ("~forebay:rebuild:" + "{*}" * topology.clustered + pattern,),
        )
        if rule.double_delete:
            yield _Feature(f"{prefix} second deletes", "del KEY", key)
        bloom = "client tracking on bcast, info replication, scan 0 count 1"
        yield _Feature(f"{prefix} keyspace filter", bloom, is_needed=bool(rule.bloom))
        if rule.loader or rule.known or rule.origin.concurrency or rule.origin.rate:
            state = b"forebay:origin:" + tag + unused
            yield _Feature(f"{prefix} loader, limits and known IDs", _ORIGIN, state, _ORIGIN_KEYS)
    waiting = "set KEY v ex 0, unlink KEY"
    yield _Feature("WAIT", waiting, b"forebay:wait" + tag + unused, ("~forebay:wait*",), False)


async def _try(topology: Topology, node: Node, feature: _Feature, verdict: Verdict) -> None:
    link = node.open_link(topology.profile.with_protocol(3), None)
    missing: list[str] = []
    key_was_allowed = False
    for line in feature.commands.split(", "):
        words = line.split()
        name = "|".join(words[: 2 if words[0] in ("client", "cluster") else 1])
        reply = await link.call(command(*(feature.key if w == "KEY" else w for w in words)))
        if reply.startswith(b"-NOPERM"):
            missing += feature.key_patterns if b"to access" in reply else [f"+{name}"]
        elif not reply.startswith(b"-") or reply.startswith(_PERMITTED):
            key_was_allowed = key_was_allowed or "KEY" in words
        else:
            cause = without_arguments(reply)[1:-2].decode(errors="replace")
            verdict.refusals.append(cause if is_outage(reply) else f"{name.upper()}: {cause}")
            key_was_allowed = True  # as far as is known
    link.close("it has served its purpose")
    if not key_was_allowed:
        missing += feature.key_patterns
    verdict.missing = list(dict.fromkeys(verdict.missing + missing))
    verdict.refusals = list(dict.fromkeys(verdict.refusals))
