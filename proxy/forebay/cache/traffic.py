"""Reads each rule's counters once a second: for `bloom = "auto"`, and to spot a wrong prefix."""

import logging
from dataclasses import dataclass

from forebay.cache.rules import Rule, Rules

log = logging.getLogger(__name__)

FLOOD_SHARE = 0.85
FLOOD_READS = 20  # a second; fewer are no burden on Redis
SECONDS_TO_START = 3
SECONDS_TO_STOP = 10  # longer, since starting again costs a scan
SECONDS_UNMATCHED = 10
COMMANDS_UNMATCHED = 100


@dataclass
class _Seen:
    reads: int = 0
    nils: int = 0
    contrary_seconds: int = 0


class TrafficWatch:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._seen: dict[Rule, _Seen] = {}
        self._version = -1
        self._busy_seconds = 0

    def tick(self, now: float) -> None:
        if self._version != self._rules.version:
            self._version, self._busy_seconds = int(self._rules.version), 0
            automatic = [rule for rule in self._rules.all if rule.bloom_is_automatic]
            self._seen = {rule: self._seen.get(rule, _Seen()) for rule in automatic}
        for rule, seen in self._seen.items():
            _switch_filter(rule, seen)
        if self._busy_seconds < SECONDS_UNMATCHED:
            rules = [self._rules.none, *self._rules.all]
            commands = sum(rule.counters.commands() for rule in rules)
            self._busy_seconds += commands >= COMMANDS_UNMATCHED
            if self._busy_seconds == SECONDS_UNMATCHED:
                self._report_unmatched(commands)

    def _report_unmatched(self, commands: int) -> None:
        for rule in self._rules.all:
            if not rule.counters.commands() and rule.mode != "off":
                log.warning(
                    "the rule for %r has matched none of %d keys so far; frameworks often put a "
                    "prefix of their own in front, as Django does with ':1:'",
                    rule.label,
                    commands,
                )


def _switch_filter(rule: Rule, seen: _Seen) -> None:
    reads = int(rule.counters.reads()) - seen.reads
    nils = int(rule.counters.nils) - seen.nils
    seen.reads += reads
    seen.nils += nils
    flooded = reads >= FLOOD_READS and nils > FLOOD_SHARE * reads
    seen.contrary_seconds = 0 if flooded == rule.bloom else seen.contrary_seconds + 1
    if seen.contrary_seconds >= (SECONDS_TO_START if flooded else SECONDS_TO_STOP):
        rule.bloom, seen.contrary_seconds = flooded, 0
        log.info("the keyspace filter for %r turns %s", rule.label, "on" if flooded else "off")
