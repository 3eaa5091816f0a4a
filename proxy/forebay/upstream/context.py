"""What all links share: the loop, its batches, the deadline and the counters."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from forebay.upstream.batch import Batch

ERROR_CAUSES: Final = ("upstream", "protocol", "slow_client")
LATENCY_BOUNDS: Final = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0, 5.0]
_SOON_SECONDS: Final = 0.002


@final
class Context:
    def __init__(self, loop: AbstractEventLoop, timeout: float) -> None:
        self.loop = loop
        self.timeout = timeout
        self.heartbeat = 1.0  # seconds between fences, for the tightest bound among the rules
        self.commands: i64 = 0  # from clients
        self.upstream_commands: i64 = 0
        self.links_opened: i64 = 0
        self.on_long: Callable[[bytes, int], None] | None = None  # a command, and the size
        self.sends = Batch(loop)
        self.replies = Batch(loop)
        self.soon = Batch(loop, _SOON_SECONDS)
        self.errors: dict[str, int] = {}
        self.redirects: dict[str, int] = {}
        self.is_tight = False  # buffers are more than half full, so clients get less slack
        self.bytes_in_flight: i64 = 0  # of commands, which closing their clients does not free
        self.max_buffers: i64 = 2**62
        self.bytes_until_recount: i64 = 0
        self.recount: Callable[[], int] | None = None

    def count_intake(self, size: i64) -> None:
        self.bytes_until_recount -= size
        if self.bytes_until_recount < 0 and self.recount is not None:
            self.recount()

    def count_error(self, cause: str) -> None:
        self.errors[cause] = self.errors.get(cause, 0) + 1


@final
class Latency:
    """A histogram in plain integers. The last bucket has no upper bound."""

    def __init__(self) -> None:
        self.buckets = [0] * (len(LATENCY_BOUNDS) + 1)
        self.seconds = 0.0

    def observe(self, seconds: float, times: i64) -> None:
        bucket = 0
        for bound in LATENCY_BOUNDS:
            if seconds <= bound:
                break
            bucket += 1
        self.buckets[bucket] = self.buckets[bucket] + int(times)
        self.seconds += seconds * float(times)
