"""Splits the one kind of transaction that is only a batch: plain writes of keys under rules."""

from collections.abc import Awaitable

from forebay.cache.rules import Rules
from forebay.commands.slots import slot_of
from forebay.commands.spec import Spec
from forebay.resp.encoding import array, command, integer, pack
from forebay.resp.replies import elements, first_error, integer_of, is_error
from forebay.resp.requests import arguments
from forebay.upstream.lane import Lane
from forebay.upstream.request import Call

_BATCH_WRITES = frozenset(b"set setex psetex mset expire pexpire del unlink".split())

Commands = list[tuple[Spec, bytes]]


def can_split(rules: Rules, commands: Commands) -> bool:
    for spec, frame in commands:
        words = arguments(frame)
        if spec.name not in _BATCH_WRITES or (len(words) - 1) % (spec.split_step or 1):
            return False
        if not all(rules.match(key).active for key in spec.keys(words)):
            return False
    return True


def run_split(lane: Lane, commands: Commands) -> Awaitable[tuple[bytes, bool]]:
    """Sends one transaction per key at once. The result is EXEC's reply, and whether any part
    was redirected. With a single key, a part is not held up by its slot's migration."""
    parts: dict[bytes, list[tuple[int, bytes]]] = {}
    for place, (spec, frame) in enumerate(commands):
        words, step = arguments(frame), spec.split_step
        for start in range(1, len(words), step or len(words)):
            piece = pack([words[0], *words[start : start + step]]) if step else frame
            parts.setdefault(words[start], []).append((place, piece))
    calls = []
    for key, pieces in parts.items():
        call = Call(b"".join([command("MULTI"), *(piece for _, piece in pieces), command("EXEC")]))
        call.slot, call.writes, call.more_replies = slot_of(key), True, len(pieces) + 1
        lane.send(call)
        calls.append((call, [place for place, _ in pieces]))
    return _merge(calls, len(commands))


async def _merge(calls: list[tuple[Call, list[int]]], count: int) -> tuple[bytes, bool]:
    results: list[list[bytes]] = [[] for _ in range(count)]
    for call, places in calls:
        reply = await call.result
        # Other parts have run, so the failure belongs to these commands and not to EXEC.
        failed = [first_error(call.earlier or []) or reply] * len(places)
        for place, result in zip(
            places, failed if is_error(reply) else elements(reply), strict=True
        ):
            results[place].append(result)
    detoured = any(call.detoured for call, _ in calls)
    return array([_combine(replies) for replies in results]), detoured


def _combine(replies: list[bytes]) -> bytes:
    if error := first_error(replies):
        return error
    if replies[0].startswith(b":"):
        return integer(sum(integer_of(reply) for reply in replies))
    return replies[0]
