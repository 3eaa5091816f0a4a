"""A read under a rule that found nothing, and what can become of it."""

from math import inf
from typing import Final

from mypy_extensions import mypyc_attr

from forebay.cache.rules import Rule
from forebay.coherence.view import View
from forebay.upstream.request import Request

# The outcomes, which are also the metric's labels.
LEASED: Final = "leased"  # nil, and the lease
RECHECKED: Final = "rechecked"  # nil at once, for the holder's second look
GRACE_COPY: Final = "grace_copy"
VALUE: Final = "value"  # the key was set in the meantime
TIMED_OUT: Final = "timed_out"  # nil after `rebuild_wait`
UNPROTECTED: Final = "unprotected"  # nil at once: waiting is known to be useless, or not possible
NOT_IN_ORIGIN: Final = "not_in_origin"  # nil, since the loader found nothing
REFUSED: Final = "refused"  # the fallback value or an error, since the loader failed
# Counted beside them:
WAITED: Final = "waited"
ABANDONED: Final = "abandoned"  # a lease whose holder left, or ran out of time
OUTCOMES: Final = (
    LEASED,
    RECHECKED,
    GRACE_COPY,
    VALUE,
    TIMED_OUT,
    UNPROTECTED,
    NOT_IN_ORIGIN,
    REFUSED,
    WAITED,
    ABANDONED,
)


@mypyc_attr(acyclic=True)
class Miss(Request):
    def __init__(self, frame: bytes, key: bytes, rule: Rule, view: View, nil: bytes) -> None:
        super().__init__(frame)
        self.repeatable = True
        self.key = key
        self.rule = rule
        self.view = view
        self.nil = nil
        self.waiting = False  # it is known that someone else rebuilds the key
        self.rebuilt = False  # the key has been written since, so a nil is no longer due
        self.gives_up_at = 0.0
        self.yields_at = inf  # when its wait is checked for a deadlock
        self.is_decided = False  # though a nil may still wait for a permit
        self.copy: bytes | None = None  # the grace copy, in case it gets no permit
        self._is_load = False

    def is_followed_by_own_write(self) -> bool:
        """If so, a second look at the key would show the client its own future."""
        return False

    def conclude(self, outcome: str, reply: bytes | None) -> None:
        self.rule.counters.count_rebuild(outcome)
        self.is_decided = True
        if outcome == LEASED:
            self.recipient.won_lease = True
        if self._is_load:
            self.recipient.loads_awaited -= 1
        if reply is None and self.rule.paces and outcome != RECHECKED:
            self.pace()
        else:
            self.finish(self.nil if reply is None else reply)

    def count_as_load(self) -> None:
        self._is_load = True
        self.recipient.loads_awaited += 1

    def pace(self) -> None:
        self.finish(self.nil)

    def return_from_aside(self, value: bytes | None) -> None:
        raise NotImplementedError
