"""A rate limit in one number: the generic cell rate algorithm."""

from typing import Final, final

MAX_DELAY_SECONDS: Final = 1.0


@final
class Rate:
    def __init__(self, per_second: float, burst_seconds: float) -> None:
        self._interval = 1 / per_second
        self._burst_seconds = burst_seconds
        self._due = float("-inf")

    def take(self, count: float, now: float, waits: bool) -> float:
        """Returns by how many seconds these come too early, if that is above zero.

        Those that come too early use up allowance only if their sender `waits`.
        """
        due = max(self._due, now - self._burst_seconds) + count * self._interval
        if due <= now or waits:
            self._due = min(due, now + MAX_DELAY_SECONDS)
        return min(due - now, MAX_DELAY_SECONDS)
