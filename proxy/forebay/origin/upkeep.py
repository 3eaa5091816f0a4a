"""Forebay's own commands for a rule, and the keys that they keep its state in."""

from typing import Any

from forebay.commands.slots import slot_tag
from forebay.resp.encoding import command, decode
from forebay.upstream.endpoint import Profile
from forebay.upstream.lane import Lane
from forebay.upstream.request import NOBODY, Call
from forebay.upstream.topology import Topology


def own_key(topology: Topology, kind: bytes, name: bytes) -> bytes:
    """All kinds for one name share a slot, and end in the name so that ACLs can grant them."""
    return b"forebay:%b:%b%b" % (kind, slot_tag(topology.slot_of(name)), name)


async def run_script(
    topology: Topology,
    script: bytes,
    keys: list[bytes],
    *arguments: bytes | str | int,
    profile: Profile | None = None,
) -> Any:
    """Raises ReplyError. Without `profile`, it runs as the sidecar's own user."""
    frame = command("EVAL", script, len(keys), *keys, *arguments)
    return await ask(topology, keys[0], frame, profile)


async def ask(topology: Topology, key: bytes, frame: bytes, profile: Profile | None = None) -> Any:
    call = Call(frame)
    call.slot = topology.slot_of(key)
    call.writes = True  # so it is never sent twice
    Lane(topology, profile or topology.own_profile.apart(), NOBODY).send(call)
    return decode(await call.result)


def milliseconds(seconds: float) -> int:
    return max(round(seconds * 1000), 1)
