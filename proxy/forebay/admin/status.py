"""The last two minutes as rates, for the dashboard and `forebay top`, which only draw them."""

from collections import Counter, deque
from dataclasses import dataclass
from itertools import accumulate, pairwise
from time import monotonic
from typing import Any

from forebay import __version__
from forebay.cache.rules import Counters, Rule
from forebay.guards.audit import as_text
from forebay.insight.shadow import SAVINGS
from forebay.rebuild import miss
from forebay.server.services import Services
from forebay.upstream.context import LATENCY_BOUNDS
from forebay.upstream.node import Node

HISTORY_SECONDS = 120
_AVERAGED_SECONDS = 5
_LISTED = 8
_NILS = (miss.LEASED, miss.RECHECKED, miss.TIMED_OUT, miss.UNPROTECTED)


@dataclass
class _Moment:
    at: float
    answered: Counter[str]
    commands: int
    upstream_commands: int
    errors: int


class Status:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._local = services.reads.local
        self._topology = self._local.coherence.topology
        self._moments: deque[_Moment] = deque(maxlen=HISTORY_SECONDS + 1)
        self._latencies: deque[dict[Node, list[int]]] = deque(maxlen=_AVERAGED_SECONDS + 1)
        self.tick(monotonic())

    def tick(self, now: float) -> None:
        context, answered = self._topology.context, Counter[str]()
        for rule in self._rules():
            answered.update(_answered(rule.counters))
        self._moments.append(
            _Moment(
                now,
                answered,
                context.commands,
                context.upstream_commands,
                context.errors.get("upstream", 0),
            )
        )
        nodes = self._topology.nodes.values()
        self._latencies.append({node: list(node.latency.buckets) for node in nodes})

    def _rules(self) -> list[Rule]:
        return [*self._local.rules.all, self._local.rules.none]

    def report(self, with_names: bool) -> dict[str, Any]:
        moments, store, rules = list(self._moments), self._local.store, self._local.rules
        old, new = moments[-_AVERAGED_SECONDS - 1 :][0], moments[-1]
        seconds = new.at - old.at or 1
        commands, sent = new.commands - old.commands, new.upstream_commands - old.upstream_commands
        errors = new.errors - old.errors
        troubles = [rules.reload_error, self._topology.trouble]
        troubles += [node.down for node in self._topology.primaries]
        if errors:
            troubles.append(f"{errors / seconds:,.1f} commands a second fail for lack of upstream")
        return {
            "version": __version__,
            "mode": rules.mode,
            "troubles": [each for each in troubles if each],
            "clients": len(self._services.clients),
            "cache": {"keys": store.count, "bytes": store.used, "max_bytes": store.max_bytes},
            "commands_per_second": commands / seconds,
            "upstream_commands_per_second": sent / seconds,
            "load_taken_off": max(1 - sent / commands, 0) if commands and not errors else None,
            "latency": self._percentiles(list(self._latencies[-1])),
            "answered": _rates(old, new),
            "history": [_rates(before, after) for before, after in pairwise(moments)],
            "rules": [self._describe_rule(rule) for rule in self._rules()],
            "nodes": [self._describe_node(node) for node in self._topology.nodes.values()],
            "names": self._names() if with_names else None,
        }

    def _describe_rule(self, rule: Rule) -> dict[str, Any]:
        counters = rule.counters
        answered, reads = _answered(counters), counters.reads()
        if rule.observed:
            saved = {kind: counters.savings.get(kind, 0) for kind in SAVINGS}
            remark = (
                "would have saved up to {hit:,} reads, {filter:,} more with bloom, and {rebuild:,} "
                "rebuilds; and jittered {jitter:,} TTLs".format(**saved)
            )
        elif rule is self._local.rules.none:
            remark = "TTLs untouched, never stale"
        elif not counters.commands():
            remark = "has matched no key"
        else:
            spared = counters.rebuilds.get(miss.GRACE_COPY, 0) + counters.rebuilds.get(
                miss.VALUE, 0
            )
            remark = f"{spared:,} rebuilds saved, {counters.jittered:,} TTLs jittered"
        return {
            "prefix": as_text(rule.label.encode()),
            "mode": rule.mode or "no rule",
            "reads": reads,
            "local_share": (answered["local"] + answered["filter"]) / reads if reads else None,
            "remark": remark if rule.mode != "off" else "treated as if it had no rule",
        }

    def _describe_node(self, node: Node) -> dict[str, Any]:
        is_up = self._topology.known and not node.down
        state = "up" if is_up else "down"
        return {"node": node.label, "state": state, "links": len(node.links)} | self._percentiles(
            [node]
        )

    def _percentiles(self, nodes: list[Node]) -> dict[str, float | None]:
        """The bucket that each falls in, as its upper bound in seconds."""
        old, new, none = self._latencies[0], self._latencies[-1], [0] * (len(LATENCY_BOUNDS) + 1)
        counts = [
            sum(new.get(node, none)[place] - old.get(node, none)[place] for node in nodes)
            for place in range(len(none))
        ]
        totals = list(zip([*LATENCY_BOUNDS, LATENCY_BOUNDS[-1]], accumulate(counts), strict=True))
        return {
            name: next((b for b, total in totals if total and total >= share * sum(counts)), None)
            for name, share in (("p50", 0.5), ("p99", 0.99))
        }

    def _names(self) -> dict[str, Any]:
        local = self._local
        hot, big = local.detector.hottest(), self._services.big_keys.biggest()
        bare = [
            each
            for each in local.gate.advisor.candidates()
            if not local.rules.match(each.name).mode
        ]
        return {
            "hot": [{"key": as_text(each.key), "rate": each.rate} for each in hot[:_LISTED]],
            "big": [{"key": as_text(key), "bytes": size} for key, size in big[:_LISTED]],
            "prefixes": [
                {"prefix": as_text(each.name), "nils": each.nils, "refills": each.refills}
                for each in bare[:_LISTED]
            ],
        }


def _answered(counters: Counters) -> dict[str, int]:
    """`origin` is for loads, and for the nils that send the application to its database."""
    grace = counters.rebuilds.get(miss.GRACE_COPY, 0)
    origin = sum(counters.rebuilds.get(outcome, 0) for outcome in _NILS) - counters.local_nils
    origin = max(origin, 0) + sum(
        counters.origin.get(event, 0) for event in ("loaded", "not_found")
    )
    origin -= counters.origin.get("refreshed", 0)
    return {
        "filter": counters.bloom_rejections + counters.unknown_ids,
        "local": counters.hits + counters.stale_hits,
        "grace": grace,
        "redis": counters.misses - grace - origin,
        "origin": origin,
    }


def _rates(old: _Moment, new: _Moment) -> dict[str, float]:
    seconds = new.at - old.at or 1
    return {
        place: round(max(count - old.answered[place], 0) / seconds, 1)
        for place, count in new.answered.items()
    }
