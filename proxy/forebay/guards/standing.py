"""What the guards know of one client."""

from math import inf
from typing import final

from mypy_extensions import i64

from forebay.guards.anomalies import DistinctKeys
from forebay.guards.rate import Rate


@final
class Grant:
    """What a login that Forebay itself has checked allows."""

    def __init__(self, subject: str, scopes: i64, ends: float = inf) -> None:
        self.subject = subject
        self.scopes = scopes
        self.ends = ends  # on the monotonic clock


@final
class Standing:
    def __init__(self) -> None:
        self.grant: Grant | None = None
        self.resume_at = 0.0  # no command starts before this
        self.commands: Rate | None = None
        self.written: DistinctKeys | None = None
