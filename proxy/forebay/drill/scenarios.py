"""Each is plain cache-aside traffic at a fixed rate. Only the rule differs between its two runs."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

ROWS = 5000  # the origin has the IDs below this
NULL = b"-"


@dataclass(frozen=True)
class Scenario:
    story: str
    rule: str  # IDS stands for a file that lists the origin's IDs
    pick: Callable[[Random], int]
    rate: int = 4000  # requests a second
    warm_keys: int = 0
    warm_ttl: float = 600  # seconds from the start
    origin_seconds: float = 0.05
    outage_at: float | None = None


SCENARIOS = {
    "penetration": Scenario(
        "every request is for a new ID that does not exist. The rule has known IDs.",
        'null_value = "-"\n[rule.known]\nfile = IDS\nnew_ids = "announced"',
        lambda chance: ROWS + chance.getrandbits(40),
    ),
    "stampede": Scenario(
        "one hot key expires, and takes 200 ms to rebuild. The rule has no jitter.",
        'jitter = "0%"',
        lambda chance: 0,
        warm_keys=1,
        warm_ttl=1.5,
        origin_seconds=0.2,
    ),
    "avalanche": Scenario(
        "5,000 keys that were set together expire together. The rule has jitter of 1 s, grace "
        "copies for all, and a rate of 200.",
        'jitter = "1s"\ngrace_for = "all"\n[rule.origin]\nrate = 200',
        lambda chance: chance.randrange(ROWS),
        warm_keys=ROWS,
        warm_ttl=1.5,
    ),
    "cold-start": Scenario(
        "Redis is empty, and 500 keys are in demand. The rule has a rate of 300.",
        'rebuild_wait = "5s"\nlease = "10s"\n[rule.origin]\nrate = 300\ntimeout = "5s"',
        lambda chance: chance.randrange(500),
        rate=2000,
    ),
    "hot-key": Scenario(
        "every request is for one key. The rule has its defaults.",
        "",
        lambda chance: 0,
        warm_keys=1,
    ),
    "redis-outage": Scenario(
        "Redis stops after 1.5 s, and the application turns to the origin on every error. The rule "
        "has stale_if_error.",
        'stale_if_error = "1m"',
        lambda chance: chance.randrange(100),
        warm_keys=100,
        outage_at=1.5,
    ),
}
