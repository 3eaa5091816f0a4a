"""Durations, sizes and shares, as people write them."""

import re
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, PlainValidator

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
# As in redis.conf, "mb" is 1024 * 1024 and "m" is 1000 * 1000.
_BYTES = {"": 1, "b": 1} | {
    letter + ending: base**power
    for power, letter in enumerate("kmg", start=1)
    for ending, base in (("", 1000), ("b", 1024), ("i", 1024), ("ib", 1024))
}


class Jitter(NamedTuple):
    share: float = 0.0
    seconds: float = 0.0

    def __str__(self) -> str:
        return f"{self.share * 100:g}%" if self.share else f"{self.seconds:g}s"


def _quantity(value: object, units: dict[str, float] | dict[str, int], examples: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,12}(?:\.\d+)?)\s*([a-z%]*)\s*", str(value).lower())
    if match and float(match[1]) == 0:
        return 0
    if match is None or match[2] not in units:
        raise ValueError(f"{value!r} is not understood; write it like {examples}")
    return float(match[1]) * units[match[2]]


def _duration(value: object) -> float:
    return _quantity(value, _SECONDS, '"500ms", "30s" or "10m"')


def _size(value: object) -> int:
    return int(_quantity(value, _BYTES, '"64MiB" or "1GiB"'))


def _jitter(value: object) -> Jitter:
    amount = _quantity(value, _SECONDS | {"%": 0.01}, '"10%" or "30s"')
    return Jitter(share=amount) if "%" in str(value) else Jitter(seconds=amount)


Duration = Annotated[float, BeforeValidator(_duration)]
Size = Annotated[int, BeforeValidator(_size)]
JitterAmount = Annotated[Jitter, PlainValidator(_jitter)]
