"""FOREBAY EXPLAIN: which rule covers a key, and what a GET of it would do now."""

from time import monotonic

from forebay.cache.rules import Rule
from forebay.cache.store import WRITTEN_HERE, Entry
from forebay.rebuild.companions import companion_of
from forebay.resp.encoding import bulk, command, decode, integer, mapping
from forebay.resp.replies import is_error
from forebay.server.client import Client
from forebay.server.local import LocalCache
from forebay.upstream.redirects import is_outage


async def explain(local: LocalCache, client: Client, key: bytes) -> bytes:
    slot = client.topology.slot_of(key)
    # Upstream's verdict on this is also the permission to ask.
    kind = await client.lane.call(command("TYPE", key), slot)
    if is_error(kind) and not is_outage(kind):
        return kind
    rule, entry = local.rules.match(key), client.view.shelf.strings.get(key)
    read = _local_answer(local, client, key, rule, entry, is_error(kind))
    if not read:
        read = await _upstream_answer(local, client, key, rule, kind)
    facts = {
        b"rule": bulk(rule.label.encode()),
        b"mode": bulk((rule.mode or local.rules.mode).encode()),
        b"max_staleness_ms": integer(round(rule.max_staleness * 1000)),
        b"node": bulk(client.topology.owner(slot).label.encode()),
        b"recent_reads": integer(local.detector.sketch.estimate(key)),
        b"read": bulk(read.encode()),
    }
    flat = [part for name, fact in facts.items() for part in (bulk(name), fact)]
    return mapping(flat, client.lane.profile.protocol)


def _local_answer(
    local: LocalCache, client: Client, key: bytes, rule: Rule, entry: Entry | None, is_down: bool
) -> str:
    now = monotonic()
    if entry is not None and is_down and local.fallback.copy(entry, now) is not None:
        return "old copy: upstream is out of service, and stale_if_error allows it"
    if entry is not None and entry.source is WRITTEN_HERE and entry.current(now):
        return "local: answered from memory, with the value that this sidecar last set"
    if entry is not None and local.prover(entry, now) and not (entry.absent and rule.active):
        if rule.max_staleness:
            return "local: answered from memory"
        return "fenced: answered from memory, once Redis has confirmed that it is current"
    if rule.knows_ids and local.rebuilds.shield(rule).is_unknown(key, client.view, now):
        return "unknown ID: null, without asking Redis or the origin"
    if (
        rule.bloom
        and not (rule.loads or rule.paces)
        and local.filter_says_absent(client, key, rule, now)
    ):
        return "filter: nil without asking Redis, unless it is asked for again within the lease"
    return ""


async def _upstream_answer(
    local: LocalCache, client: Client, key: bytes, rule: Rule, kind: bytes
) -> str:
    if is_error(kind):
        return "error: " + kind[1:-2].decode(errors="replace")
    if kind != b"+none\r\n":
        return f"forwarded: Redis has a {kind[1:-2].decode()}"
    if not rule.active:
        return "forwarded: Redis has no such key"
    now, slot = monotonic(), client.topology.slot_of(key)
    if local.rebuilds.is_unprotected(key, now):
        return "nil at once: waiting for this key has been in vain"
    fields = command("HMGET", companion_of(key, slot), "holder", "ends", "expiry")
    companion = await client.lane.call(fields, slot)
    clock = await client.lane.call_node(client.topology.owner(slot), command("TIME"))
    is_leased, has_copy = local.rebuilds.is_leased_here(key, client.view, now), False
    if not is_error(companion) and not is_error(clock):
        (holder, ends, expiry), (seconds, micros) = decode(companion), decode(clock)
        now_ms = int(seconds) * 1000 + int(micros) // 1000
        is_leased = is_leased or bool(holder and now_ms < float(ends))
        has_copy = bool(expiry) and 0 <= now_ms - float(expiry) < rule.grace * 1000
    if rule.loads and not has_copy:
        return "load: the origin's value, or nil if it has none or had none within null_ttl"
    if not is_leased and not rule.loads:
        return "lease: nil, and the right to rebuild the key"
    if has_copy:
        return "grace copy: the old value, while the key is rebuilt"
    return f"wait: up to {rule.rebuild_wait:g} s, while another client rebuilds the key"
