"""Which of a token's scopes each command needs. What is not known to be milder needs ADMIN."""

from typing import Final

from mypy_extensions import i64

from forebay.commands.spec import READS, WRITES, Spec
from forebay.resp.requests import arguments

READ: Final = 1
WRITE: Final = 2
ADMIN: Final = 4
EVERYTHING: Final = READ | WRITE | ADMIN

_BY_NAME: Final = {
    name: needed
    for needed, names in (
        (
            0,
            b"""ping echo hello auth select quit reset multi exec discard unwatch wait waitaof info
            time asking readonly readwrite command acl|whoami client|id client|setname client|info
            client|getname client|setinfo client|reply client|capa client|maint_notifications
            client|getredir client|trackinginfo cluster|slots cluster|shards cluster|nodes
            cluster|info cluster|myid cluster|keyslot unsubscribe punsubscribe sunsubscribe
            script|load script|exists""",
        ),
        (
            READ,
            b"watch subscribe psubscribe ssubscribe pubsub client|tracking client|caching forebay",
        ),
        (WRITE, b"publish spublish"),
        (ADMIN, b"migrate"),
    )
    for name in names.split()
}
# They return nothing of what is stored. Redis's own flags miss some that do, such as XCLAIM.
_BLIND_WRITES: Final = frozenset(
    b"""set setex psetex setnx mset msetnx append del unlink expire pexpire expireat pexpireat
    persist hset hmset hsetnx hdel sadd srem zadd zrem lpush rpush ltrim xadd xdel xtrim xack pfadd
    geoadd""".split()
)


def scopes_needed(spec: Spec, frame: bytes) -> i64:
    if spec.name == b"forebay" and arguments(frame)[1].upper() == b"KNOWN":
        return WRITE
    named = _BY_NAME.get(spec.name, _BY_NAME.get(spec.name.partition(b"|")[0]))
    if named is not None:
        return named
    if spec.effect == READS:
        return READ
    if spec.effect < WRITES or spec.guessed or not spec.ranges:
        return ADMIN
    if spec.name in (b"set", b"zadd"):
        options = arguments(frame)[3 if spec.name == b"set" else 2 :]
        if any(option.upper() in (b"GET", b"INCR", b"IFEQ") for option in options):
            return READ | WRITE
    return WRITE if spec.name in _BLIND_WRITES else READ | WRITE
