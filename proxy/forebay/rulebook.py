"""Turns settings into rules, at the start and on every reload."""

import logging

from forebay.cache.rules import Rule
from forebay.config.loading import ConfigError
from forebay.config.settings import Mode, RuleSettings, Settings
from forebay.config.source import SettingsSource
from forebay.identity.files import FileError
from forebay.origin.parts import Parts
from forebay.origin.shields import RuleShield
from forebay.server.services import Services
from forebay.upstream.waiting import spawn

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
_RELOADED = {"mode", "rule", "cache_prefix", "follow"}


class Rulebook:
    def __init__(self, services: Services, source: SettingsSource) -> None:
        self._services = services
        self._local = services.reads.local
        self._source = source
        self._made: dict[str, tuple[Mode, RuleSettings, Rule]] = {}
        self._apply(source.first)

    def tick(self, now: float) -> None:
        if self._source.has_changed():
            self.reload()

    def reload(self) -> None:
        rules = self._local.rules
        try:
            settings = self._source.reload()
            self._apply(settings)
        except (ConfigError, FileError) as error:
            rules.reload_error = str(error)
            log.error("the settings stay as they were: %s", error)
            return
        rules.reload_error = ""
        log.info("reloaded: mode %s, %d rules", settings.mode, len(rules.all))
        for key, value in settings:
            if key not in _RELOADED and value != getattr(self._source.first, key):
                log.warning("`%s` has changed, which takes effect at the next start", key)

    def _apply(self, settings: Settings) -> None:
        local, made, new_shields = self._local, {}, {}
        parts = Parts(local.coherence, local.rebuilds, local.detector)
        for wanted in settings.all_rules():
            mode, known = _weaker(settings.mode, wanted.mode), self._made.get(wanted.prefix)
            if known is None or known[:2] != (mode, wanted):
                rule = _make_rule(wanted, mode)
                rule.counters = known[2].counters if known else rule.counters
                known = (mode, wanted, rule)
                if rule.has_shield():
                    new_shields[rule] = RuleShield(parts, rule, wanted)
            made[wanted.prefix] = known
        self._made = made  # from here on, nothing can fail
        local.rules.replace([rule for _, _, rule in made.values()], settings.mode)
        local.follow_rules(self._source.first.cache.max_memory)
        self._replace_shields(new_shields)
        for client in self._services.clients.values():
            client.let_commands_finish()  # its writes in flight were sorted by the old rules

    def _replace_shields(self, new_shields: dict[Rule, RuleShield]) -> None:
        shields = self._local.rebuilds.shields
        for rule in shields.keys() - set(self._local.rules.all):
            if isinstance(old := shields.pop(rule), RuleShield):
                spawn(old.stop())
        for rule, shield in new_shields.items():
            shields[rule] = shield
            shield.start()

    async def close(self) -> None:
        for shield in self._local.rebuilds.shields.values():
            if isinstance(shield, RuleShield):
                await shield.stop(linger=0)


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
    # Additions go on in every mode, or the filter would be wrong once the rule is on again.
    rule.announces = settings.known is not None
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
        rule.null_value, rule.null_ttl = settings.null_value, settings.null_ttl
        rule.fallback_value = settings.fallback_value
        rule.loads = settings.loader is not None
        rule.paces = not rule.loads and bool(settings.concurrency() or settings.origin.rate)
        rule.keeps_sets = rule.max_staleness > 0 and not (rule.loads or rule.stale_if_error)
        rule.knows_ids = rule.announces
        rule.spreads = settings.read_replicas or settings.spread_copies
    return rule
