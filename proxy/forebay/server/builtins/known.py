"""FOREBAY KNOWN ADD: tells the fleet's known-ID filters of new rows."""

from forebay.origin.shields import RuleShield
from forebay.resp.encoding import OK, ReplyError, error, own_error
from forebay.server.client import Client
from forebay.server.local import LocalCache
from forebay.sketches.bloom import digest_of


async def add_known(local: LocalCache, client: Client, keys: list[bytes]) -> bytes:
    wanted: dict[RuleShield, list[bytes]] = {}
    for place, key in enumerate(keys, start=1):
        rule = local.rules.match(key)
        shield = local.rebuilds.shields.get(rule)
        if not isinstance(shield, RuleShield) or shield.known is None:
            return own_error(f"key {place} is under no rule with [rule.known]; give whole keys")
        wanted.setdefault(shield, []).append(key[len(rule.prefix) :])
    # As the client's user, so that upstream decides whether it may.
    profile = client.lane.profile.with_protocol(2).with_database(client.topology.profile.database)
    for shield, identifiers in wanted.items():
        assert shield.known is not None
        try:
            await shield.known.store.add(b"".join(map(digest_of, identifiers)), profile)
        except ReplyError as refusal:
            cause = str(refusal)
            return error(cause.encode()) if cause.startswith("NO") else own_error(cause)
        for identifier in identifiers:
            shield.known.add(identifier)
    return OK
