"""What COMMAND does not say, and the least that Forebay must know where COMMAND is refused."""

from forebay.commands.keys import KeyRange, after_keyword, counted
from forebay.commands.spec import (
    ALONE,
    BUILT_IN,
    CLUSTER_BUILT_IN,
    FORWARD,
    GET,
    HASH_READ,
    MGET,
    NO_EFFECT,
    READS,
    TRANSACTION,
    WRITES,
    WRITES_ANY,
    WRITES_SILENTLY,
    Spec,
)


def _arities(listing: str) -> dict[bytes, int]:
    pairs = (word.rpartition("/") for word in listing.split())
    return {name.encode(): int(arity) for name, _, arity in pairs}


# Replication, and state that has no meaning across links.
REFUSED = _arities(
    """sync/1 psync/-3 replconf/-1 replicaof/3 slaveof/3 failover/-1 script|debug/3
    client|import-source/3 himport/-2"""
)
# Redis takes these for a web page posting to its port, and hangs up.
HTTP = _arities("post/-1 host:/-1")
_ALWAYS_KNOWN = HTTP | _arities("forebay/-2 client|setinfo/4 client|maint_notifications/-2")

_HANDLING = {
    GET: _arities("get/2"),
    MGET: _arities("mget/-2"),
    HASH_READ: _arities("hget/3 hmget/-3 hgetall/2"),
    TRANSACTION: _arities("multi/1 exec/1 discard/1"),
    FORWARD: _arities("ping/-1 echo/2 msetnx/-3 msetex/-4 publish/3 spublish/3"),
    BUILT_IN: REFUSED
    | _ALWAYS_KNOWN
    | _arities(
        """hello/-1 auth/-2 select/2 quit/-1 reset/1 watch/-2 unwatch/1 wait/3 waitaof/4 monitor/1
        subscribe/-2 psubscribe/-2 ssubscribe/-2 unsubscribe/-1 punsubscribe/-1 sunsubscribe/-1
        client|id/2 client|setname/3 client|getname/2 client|info/2 client|list/-2 client|kill/-3
        client|unblock/-3 client|reply/3 client|tracking/-3 client|caching/3 client|getredir/2
        client|trackinginfo/2 client|no-evict/3 client|no-touch/3 client|capa/-3
        client|unpause/2 script|kill/2 function|kill/2 function|stats/2
        module|load/-3 module|loadex/-3 module|unload/3"""
    ),
    CLUSTER_BUILT_IN: _arities(
        """scan/-2 keys/2 dbsize/1 randomkey/1 flushall/-1 flushdb/-1 info/-1 asking/1 readonly/1
        readwrite/1 script|load/3 script|exists/-3 script|flush/-2 function|load/-3
        function|delete/3 function|flush/-2 function|restore/-3 pubsub|channels/-2
        pubsub|numsub/-2 pubsub|numpat/2 pubsub|shardchannels/-2 pubsub|shardnumsub/-2
        config|set/-4 config|resetstat/2 config|rewrite/2 acl|setuser/-3 acl|deluser/-3 acl|load/2
        acl|save/2 client|pause/-3"""
    ),
    ALONE: _arities(
        """blpop/-3 brpop/-3 brpoplpush/4 blmove/6 blmpop/-5 bzpopmin/-3 bzpopmax/-3 bzmpop/-5
        xread/-4 xreadgroup/-7 debug/-2 migrate/-6 shutdown/-1"""
    ),
}

_MERGES = {
    b"agg_sum": b"del unlink exists touch dbsize pubsub|numpat",
    b"agg_max": b"acl|deluser",
    b"agg_logical_and": b"script|exists",
    b"one_succeeded": b"script|kill function|kill",
    b"concatenate": b"keys slowlog|get",
    b"union": b"pubsub|channels pubsub|shardchannels",
    b"sum_by_name": b"pubsub|numsub pubsub|shardnumsub",
}
_SPLIT_STEPS = {b"mget": 1, b"mset": 2, b"del": 1, b"unlink": 1, b"exists": 1, b"touch": 1}
_SCRIPTS = (b"eval", b"evalsha", b"fcall")


def guess(name: bytes, arity: int = -1) -> Spec:
    """The safe reading of a command that nobody described."""
    spec = Spec(name, arity, WRITES_ANY)
    spec.guessed = True
    spec.ranges = [KeyRange(1)]
    return spec


def apply(specs: dict[bytes, Spec], server_described: bool) -> None:
    if not server_described:
        specs.update({spec.name: spec for spec in _essentials()})
    for handling, arities in _HANDLING.items():
        for name, arity in arities.items():
            parent = name.partition(b"|")[0]
            # Redis 6 lists containers such as CLIENT without their subcommands.
            undescribed = name != parent and not _has_described_subcommands(specs, parent)
            if name not in specs and (not server_described or undescribed or name in _ALWAYS_KNOWN):
                specs[name] = guess(name, arity) if handling == ALONE else Spec(name, arity, 0)
                specs.setdefault(parent, Spec(parent, -2, NO_EFFECT))
                if undescribed:
                    specs.setdefault(parent + b"|*", Spec(parent + b"|*", -2, NO_EFFECT))
            if name in specs:
                specs[name].handling = handling
    merges = {name: merge for merge, names in _MERGES.items() for name in names.split()}
    for name, spec in specs.items():
        spec.merge = merges.get(name, spec.merge)
        spec.split_step = _SPLIT_STEPS.get(name, 0)
        _correct(name, spec)


def _has_described_subcommands(specs: dict[bytes, Spec], parent: bytes) -> bool:
    return parent + b"|help" in specs


def _correct(name: bytes, spec: Spec) -> None:
    parent = name.partition(b"|")[0]
    if parent == b"cluster":
        spec.handling = CLUSTER_BUILT_IN
    elif parent in REFUSED:
        spec.handling = BUILT_IN
    elif name in (*_SCRIPTS, b"debug", b"flushall", b"flushdb"):
        spec.effect = WRITES_ANY
    elif name in (b"swapdb", b"acl|setuser", b"acl|deluser", b"acl|load"):
        spec.effect = WRITES_SILENTLY
    elif name == b"sort":
        spec.ranges = [KeyRange(1, written=False), after_keyword(b"STORE", -2)]


def _essentials() -> list[Spec]:
    def keyed(listing: str, effect: int, run: KeyRange) -> list[Spec]:
        specs = [Spec(name, arity, effect) for name, arity in _arities(listing).items()]
        for spec in specs:
            spec.ranges = [run]
        return specs

    return [
        *keyed("get/2 ttl/2 pttl/2 hget/3 hmget/-3 hgetall/2 hpttl/-5", READS, KeyRange(1)),
        *keyed("mget/-2 exists/-2 touch/-2", READS, KeyRange(1, -1)),
        *keyed("set/-3 setex/4 psetex/4 expire/-3 pexpire/-3", WRITES, KeyRange(1)),
        *keyed("del/-2 unlink/-2", WRITES, KeyRange(1, -1)),
        *keyed("mset/-3 msetnx/-3", WRITES, KeyRange(1, -1, 2)),
        *keyed("msetex/-4", WRITES_ANY, KeyRange(2)),
        *keyed("eval/-3 evalsha/-3 fcall/-3", WRITES_ANY, counted(2)),
        *keyed("spublish/3", NO_EFFECT, KeyRange(1)),
        Spec(b"swapdb", 3, WRITES_SILENTLY),
        Spec(b"cluster", -2, NO_EFFECT),
    ]
