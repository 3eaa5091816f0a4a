"""Turns the request path's plain counters into Prometheus metrics, when they are scraped."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from time import monotonic

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from forebay import __version__
from forebay.cache.rules import Counters
from forebay.insight.shadow import SAVINGS
from forebay.native import is_compiled
from forebay.origin.loader import EVENTS
from forebay.origin.shields import RuleShield
from forebay.rebuild.miss import OUTCOMES
from forebay.server.memory import Buffers
from forebay.server.services import Services
from forebay.upstream.context import ERROR_CAUSES, LATENCY_BOUNDS

Samples = Iterable[tuple[list[str], float]]

_PER_RULE: dict[str, tuple[str, Callable[[Counters], int]]] = {
    "cache_hits": ("Reads answered from the local cache", lambda counters: counters.hits),
    "cache_misses": ("Cacheable reads that went upstream", lambda counters: counters.misses),
    "bloom_rejections": (
        "Reads answered nil by the keyspace filter",
        lambda counters: counters.bloom_rejections,
    ),
    "unknown_ids": ("Reads answered by the known-ID filter", lambda counters: counters.unknown_ids),
    "stale_hits": (
        "Reads answered from an old copy during an outage",
        lambda counters: counters.stale_hits,
    ),
    "sampled_answers": ("Local answers checked against Redis", lambda counters: counters.samples),
    "bound_violations": (
        "Sampled answers that were outside their bound",
        lambda counters: counters.violations,
    ),
    "sets": ("SETs of keys under a rule", lambda counters: counters.sets),
    "sets_jittered": ("SETs whose TTL got jitter", lambda counters: counters.jittered),
    "sets_copied": ("SETs that got a grace copy", lambda counters: counters.copied),
}


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    labels: list[str],
    samples: Samples,
) -> Metric:
    family = kind(f"forebay_{name}", f"{meaning}.", labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _counter(name: str, meaning: str, value: float) -> Metric:
    return _family(CounterMetricFamily, name, meaning, [], [([], value)])


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return _family(GaugeMetricFamily, name, meaning, [], [([], value)])


class Metrics(Collector):
    def __init__(self, services: Services, buffers: Buffers) -> None:
        self._buffers = buffers
        self._services = services
        self._coherence = services.reads.local.coherence
        self._topology = self._coherence.topology

    def collect(self) -> Iterator[Metric]:
        build = [([__version__, str(is_compiled()).lower()], 1)]
        yield _family(GaugeMetricFamily, "build_info", "Always 1", ["version", "compiled"], build)
        yield _gauge("clients", "Connected clients", len(self._services.clients))
        yield _gauge("buffer_bytes", "Memory of all clients' buffers", self._buffers.recount())
        tallies = self._services.gate.audit.tallies
        events = [([each.guard, each.action], int(each.count)) for each in tallies]
        meaning = "Commands and connections that a guard acted on"
        yield _family(CounterMetricFamily, "guard_events", meaning, ["guard", "action"], events)
        context = self._topology.context
        yield _counter("commands", "Commands from clients", int(context.commands))
        yield _counter(
            "upstream_commands", "Commands sent upstream", int(context.upstream_commands)
        )
        yield from self._modes()
        yield from self._origins()
        yield from self._rules()
        yield from self._cache()
        yield from self._upstream()

    def _modes(self) -> Iterator[Metric]:
        rules = self._services.reads.local.rules
        everything = [rules.none, *rules.all]
        modes = [([rule.label, rule.mode or rules.mode], 1) for rule in everything]
        yield _family(GaugeMetricFamily, "rule_info", "Always 1", ["rule", "mode"], modes)
        yield _gauge(
            "reload_failed", "1 while the file is not the one in use", bool(rules.reload_error)
        )
        savings = [
            ([rule.label, kind], rule.counters.savings.get(kind, 0))
            for rule in everything
            if rule.observed or rule.counters.savings
            for kind in SAVINGS
        ]
        meaning = "What a rule would have saved while it was only observed"
        yield _family(CounterMetricFamily, "observed_savings", meaning, ["rule", "kind"], savings)

    def _origins(self) -> Iterator[Metric]:
        everything = self._services.reads.local.rebuilds.shields.items()
        shields = [(rule, each) for rule, each in everything if isinstance(each, RuleShield)]
        events = [
            ([rule.label, event], rule.counters.origin.get(event, 0))
            for rule, _ in shields
            for event in (*EVENTS, "paced", "replica_read", "copy_read")
        ]
        meaning = "Loads, paced nils and spread reads"
        yield _family(CounterMetricFamily, "origin_events", meaning, ["rule", "event"], events)
        now = monotonic()
        for name, meaning, samples in (
            (
                "origin_running",
                "Queries under way",
                [([r.label], s.permits.running) for r, s in shields],
            ),
            (
                "origin_breaker_open",
                "1 while loads are refused",
                [([r.label], s.loader.breaker.is_open()) for r, s in shields if s.loader],
            ),
            (
                "known_ready",
                "1 while the known-ID filter is complete and current",
                [
                    ([r.label], s.known.is_ready(now - r.max_staleness))
                    for r, s in shields
                    if s.known
                ],
            ),
        ):
            yield _family(GaugeMetricFamily, name, meaning, ["rule"], samples)

    def _rules(self) -> Iterator[Metric]:
        reads = self._services.reads.local
        rules = [reads.rules.none, *reads.rules.all]
        for name, (meaning, read) in _PER_RULE.items():
            samples = [([rule.label], read(rule.counters)) for rule in rules]
            yield _family(CounterMetricFamily, name, meaning, ["rule"], samples)
        yield _family(
            CounterMetricFamily,
            "rebuild_events",
            "What became of reads that found nothing under a rule",
            ["rule", "outcome"],
            [
                ([rule.label, outcome], rule.counters.rebuilds.get(outcome, 0))
                for rule in rules
                if rule.active
                for outcome in OUTCOMES
            ],
        )
        unmatched = [([rule.label], not rule.counters.commands()) for rule in reads.rules.all]
        meaning = "1 while the rule has matched no key"
        yield _family(GaugeMetricFamily, "rule_unmatched", meaning, ["rule"], unmatched)
        deletes = self._services.forwarder.writes.second_deletes
        outcomes = [([outcome], count) for outcome, count in deletes.outcomes.items()]
        meaning = "Deletes repeated for double_delete"
        yield _family(CounterMetricFamily, "second_deletes", meaning, ["outcome"], outcomes)
        yield _gauge("second_deletes_pending", "Those not sent yet", deletes.pending())
        yield _gauge("rebuilds_open", "Keys with a lease or waiters", len(reads.rebuilds.flights))
        yield _counter(
            "companion_refusals",
            "Commands on Forebay's own keys that upstream refused",
            self._services.forwarder.writes.companions.refusals,
        )
        yield _family(
            GaugeMetricFamily,
            "bloom_ready",
            "1 while the rule's keyspace filter is complete on every primary",
            ["rule"],
            [
                ([rule.label], self._coherence.filters.is_complete(rule))
                for rule in rules
                if rule.bloom or rule.bloom_is_automatic
            ],
        )

    def _cache(self) -> Iterator[Metric]:
        coherence, store = self._coherence, self._coherence.store
        yield _gauge("cache_bytes", "Memory of the local cache", int(store.used))
        yield _gauge("cache_entries", "Keys that the local cache knows", int(store.count))
        yield _counter("cache_evictions", "Entries dropped for room", int(store.evictions))
        yield _counter("fences", "Fences and heartbeats sent", coherence.fences)
        yield _counter("invalidations", "Keys that Redis announced", coherence.invalidations)
        refused = sum(view.refused_until > 0 for view in coherence.tracked)
        yield _gauge("tracking_refused", "Users for whom upstream refuses tracking", refused)
        hottest = self._services.reads.local.detector.hottest()
        rate = hottest[0].rate if hottest else 0
        yield _gauge("hottest_key_reads_per_second", "Read rate of the hottest key", rate)

    def _upstream(self) -> Iterator[Metric]:
        topology, nodes = self._topology, list(self._topology.nodes.values())
        context = topology.context
        errors = [([cause], context.errors.get(cause, 0)) for cause in ERROR_CAUSES]
        meaning = "Errors that Forebay itself gave to clients"
        yield _family(CounterMetricFamily, "cache_errors", meaning, ["cause"], errors)
        redirects = [([kind], count) for kind, count in context.redirects.items()]
        meaning = "Commands that were sent again"
        yield _family(CounterMetricFamily, "upstream_redirects", meaning, ["kind"], redirects)
        up = [([node.label], topology.known and not node.down) for node in nodes]
        yield _family(GaugeMetricFamily, "upstream_up", "1 while the node answers", ["node"], up)
        links = [([node.label], len(node.links)) for node in nodes]
        yield _family(GaugeMetricFamily, "upstream_links", "Open links", ["node"], links)
        durations = HistogramMetricFamily(
            "forebay_upstream_request_duration_seconds",
            "From sending a command to its reply, blocking commands aside.",
            labels=["node"],
        )
        bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
        for node in nodes:
            buckets = list(zip(bounds, accumulate(node.latency.buckets), strict=True))
            durations.add_metric([node.label], buckets, node.latency.seconds)
        yield durations
