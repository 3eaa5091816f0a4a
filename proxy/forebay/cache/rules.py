"""Rules as the request path sees them, each with its own counters."""

from typing import Final, final

from mypy_extensions import i64

OWN_PREFIX: Final = b"forebay:"


@final
class Counters:
    """Plain integers, read by the metrics collector."""

    def __init__(self) -> None:
        self.hits: i64 = 0
        self.misses: i64 = 0
        self.bloom_rejections: i64 = 0
        self.nils: i64 = 0  # reads that found no key, wherever they were answered
        self.local_nils: i64 = 0  # the hits among them that also count as a rebuild's outcome
        self.stale_hits: i64 = 0
        self.samples: i64 = 0
        self.violations: i64 = 0
        self.others: i64 = 0  # keys of the commands that are never answered here
        self.sets: i64 = 0
        self.jittered: i64 = 0
        self.copied: i64 = 0
        self.rebuilds: dict[str, int] = {}
        self.unknown_ids: i64 = 0
        self.origin: dict[str, int] = {}
        self.savings: dict[str, int] = {}

    def reads(self) -> i64:
        return self.hits + self.misses + self.bloom_rejections + self.stale_hits + self.unknown_ids

    def commands(self) -> i64:
        return self.reads() + self.others

    def count_origin(self, event: str) -> None:
        self.origin[event] = self.origin.get(event, 0) + 1

    def count_saving(self, kind: str, count: i64) -> None:
        self.savings[kind] = self.savings.get(kind, 0) + int(count)

    def count_rebuild(self, outcome: str) -> None:
        self.rebuilds[outcome] = self.rebuilds.get(outcome, 0) + 1


@final
class Rule:
    """As constructed it is inactive, and its keys are treated as if there were no rule."""

    def __init__(self, prefix: bytes, label: str) -> None:
        self.prefix = prefix
        self.label = label
        self.mode = ""  # as configured, unless the sidecar's own is weaker; empty for no rule
        self.active = False
        self.observed = False  # its reads are all forwarded, and shown to the shadow
        self.observed_staleness = 0.0
        self.max_staleness = 0.0  # all times are in seconds
        self.jitter_share = 0.0
        self.jitter_fixed = 0.0
        self.grace = 0.0
        self.grace_for_all = False
        self.lease = 0.0
        self.rebuild_wait = 0.0
        self.fills_with_nx = False
        self.keeps_sets = False  # a SET's value may serve as the local copy
        self.stale_if_error = 0.0
        self.double_delete = 0.0
        self.bloom = False  # whether the filter is wanted now
        self.bloom_is_automatic = False
        self.bloom_error_rate = 0.01
        self.null_value: bytes | None = None
        self.null_ttl = 0.0
        self.fallback_value: bytes | None = None
        # What its shield does.
        self.loads = False
        self.paces = False
        self.announces = False
        self.knows_ids = False
        self.spreads = False
        self.reuse: i64 = 0  # admission's score
        self.counters = Counters()

    def has_shield(self) -> bool:
        return self.loads or self.paces or self.announces or self.spreads

    def heartbeat(self) -> float:
        """How often a fence must go out for its reads never to wait for one."""
        return min(max(self.max_staleness / 3, 0.005), 1.0) if self.max_staleness else 1.0


@final
class _Prefix:
    def __init__(self, text: bytes, rule: Rule, shorter: "_Prefix | None") -> None:
        self.text = text
        self.rule = rule
        self.shorter = shorter


@final
class Rules:
    def __init__(self, rules: list[Rule]) -> None:
        self.none = Rule(b"", "(none)")
        self.all: list[Rule] = []
        self.mode = "on"
        self.version: i64 = 0
        self.reload_error = ""
        self._sorted: list[_Prefix] = []
        self.replace(rules, "on")

    def replace(self, rules: list[Rule], mode: str) -> None:
        self.all, self.mode = rules, mode
        self.version += 1
        self.none.observed = mode == "observe"
        by_prefix = {rule.prefix: rule for rule in rules}
        if any(OWN_PREFIX.startswith(prefix) for prefix in by_prefix):
            by_prefix[OWN_PREFIX] = self.none
        self._sorted = []
        for text in sorted(by_prefix):
            self._sorted.append(_Prefix(text, by_prefix[text], self._longest_prefix(text)))

    def match(self, key: bytes) -> Rule:
        prefix = self._longest_prefix(key)
        return self.none if prefix is None else prefix.rule

    def _longest_prefix(self, key: bytes) -> _Prefix | None:
        """Every prefix of the key is also one of the last that sorts before it."""
        low: i64 = 0
        high: i64 = len(self._sorted)
        while high - low > 1:
            middle = (low + high) >> 1
            if key < self._sorted[middle].text:
                high = middle
            else:
                low = middle
        prefix = self._sorted[low] if high else None
        while prefix is not None and not key.startswith(prefix.text):
            prefix = prefix.shorter
        return prefix
