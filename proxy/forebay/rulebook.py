"""Turns settings into rules, at the start and on every reload."""

import logging
from collections.abc import Callable
from pathlib import Path

from forebay.cache.rules import Rule
from forebay.config.loading import ConfigError
from forebay.config.settings import Mode, RuleSettings, Settings
from forebay.identity.files import stamp_of
from forebay.server.services import Services

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
_RELOADED = {"mode", "rule", "cache_prefix"}


class Rulebook:
    def __init__(
        self,
        services: Services,
        settings: Settings,
        file: Path | None,
        load: Callable[[], Settings],
    ) -> None:
        self._services = services
        self._started_with = settings
        self._file = file
        self._load = load
        self._stamp = self._loaded_stamp = stamp_of(file) if file else None
        self._made: dict[str, tuple[Mode, RuleSettings, Rule]] = {}
        self._apply(settings)

    def tick(self, now: float) -> None:
        """A file is read once it has stopped changing, since half of one can be valid too."""
        before, self._stamp = self._stamp, stamp_of(self._file) if self._file else None
        if before == self._stamp != self._loaded_stamp:
            self.reload()

    def reload(self) -> None:
        self._loaded_stamp = stamp_of(self._file) if self._file else None
        rules = self._services.reads.local.rules
        try:
            settings = self._load()
        except ConfigError as error:
            rules.reload_error = str(error)
            log.error("the settings stay as they were: %s", error)
            return
        rules.reload_error = ""
        self._apply(settings)
        log.info("reloaded: mode %s, %d rules", settings.mode, len(rules.all))
        for key, value in settings:
            if key not in _RELOADED and value != getattr(self._started_with, key):
                log.warning("`%s` has changed, which takes effect at the next start", key)

    def _apply(self, settings: Settings) -> None:
        made = {}
        for wanted in settings.all_rules():
            mode, known = _weaker(settings.mode, wanted.mode), self._made.get(wanted.prefix)
            if known is None or known[:2] != (mode, wanted):
                rule = _make_rule(wanted, mode)
                rule.counters = known[2].counters if known else rule.counters
                known = (mode, wanted, rule)
            made[wanted.prefix] = known
        self._made = made
        local = self._services.reads.local
        local.rules.replace([rule for _, _, rule in made.values()], settings.mode)
        local.follow_rules(self._started_with.cache.max_memory)
        for client in self._services.clients.values():
            client.let_commands_finish()  # its writes in flight were sorted by the old rules


def _weaker(one: Mode, other: Mode) -> Mode:
    return min(one, other, key=["off", "observe", "on"].index)


def _make_rule(settings: RuleSettings, mode: Mode) -> Rule:
    rule = Rule(settings.prefix.encode(), settings.prefix or "(all)")
    rule.mode = mode
    if mode == "observe":
        rule.observed = True
        rule.observed_staleness = settings.max_staleness
    if mode != "off":
        rule.jitter_share, rule.jitter_fixed = settings.jitter
        rule.fills_with_nx = settings.fills_with_nx
    if mode == "on":
        rule.active = True
        rule.max_staleness = settings.max_staleness
        rule.grace = settings.grace
        rule.grace_for_all = settings.grace_for == "all"
        rule.lease = settings.lease
        rule.rebuild_wait = settings.rebuild_wait
        rule.stale_if_error = settings.stale_if_error
        rule.double_delete = settings.double_delete
        # At a bound of zero the filter would need two round trips to save one.
        rule.bloom = settings.bloom is True and settings.max_staleness > 0
        rule.bloom_is_automatic = settings.bloom == "auto" and settings.max_staleness > 0
        rule.bloom_error_rate = settings.bloom_error_rate
    return rule
