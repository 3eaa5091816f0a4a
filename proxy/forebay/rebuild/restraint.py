"""Keeps the protection from doing harm: no flood of lease writes, and no useless waits."""

from collections import OrderedDict

from forebay.cache.rules import Rule

COLD_LEASE_BURST = 128
COLD_LEASES_PER_SECOND = 16
MAX_UNSET_KEYS = 8192
UNSET_SECONDS = 60.0
RULE_PAUSE_SECONDS = 30.0
_WAITS_JUDGED = 20


class Restraint:
    def __init__(self) -> None:
        self.unset_keys: OrderedDict[bytes, float] = OrderedDict()
        self._cold_leases = float(COLD_LEASE_BURST)
        self._counted_at = 0.0
        self._waits: dict[Rule, list[bool]] = {}
        self._paused_until: dict[Rule, float] = {}

    def allows_cold_lease(self, now: float) -> bool:
        """Whether a key's very first reader may take a fleet-wide lease, at several commands."""
        earned = (now - self._counted_at) * COLD_LEASES_PER_SECOND
        self._cold_leases = min(self._cold_leases + earned, float(COLD_LEASE_BURST))
        self._counted_at = now
        if self._cold_leases < 1:
            return False
        self._cold_leases -= 1
        return True

    def lease_was_contended(self) -> None:
        self._cold_leases = float(COLD_LEASE_BURST)

    def is_never_set(self, key: bytes, now: float) -> bool:
        if self.unset_keys.pop(key, 0.0) <= now:
            return False
        self.unset_keys[key] = now + UNSET_SECONDS
        return True

    def allows_waits(self, rule: Rule, now: float) -> bool:
        return rule.rebuild_wait > 0 and now >= self._paused_until.get(rule, 0.0)

    def stop_protecting(self, key: bytes, now: float) -> None:
        self.unset_keys[key] = now + UNSET_SECONDS
        if len(self.unset_keys) > MAX_UNSET_KEYS:
            self.unset_keys.popitem(last=False)

    def waits_ended(self, key: bytes, rule: Rule, in_vain: bool, now: float) -> None:
        if in_vain:
            self.stop_protecting(key, now)
        waits = self._waits.setdefault(rule, [])
        waits.append(in_vain)
        del waits[:-_WAITS_JUDGED]
        if sum(waits) > _WAITS_JUDGED // 2:
            self._paused_until[rule] = now + RULE_PAUSE_SECONDS
            waits.clear()
