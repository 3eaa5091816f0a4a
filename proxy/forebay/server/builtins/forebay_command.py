"""FOREBAY, for whoever has redis-cli at hand."""

from forebay import __version__
from forebay.commands.slots import NO_SLOT
from forebay.resp.encoding import array, bulk, command, error, integer, mapping
from forebay.resp.replies import is_error
from forebay.server.builtins.explain import explain
from forebay.server.builtins.known import add_known
from forebay.server.client import Client
from forebay.server.local import LocalCache

_HELP = (
    b"FOREBAY <subcommand>. Subcommands are:",
    b"STATS",
    b"    Where reads were answered, and the size of the local cache.",
    b"HOTKEYS",
    b"    The hottest keys, each with its reads per second.",
    b"EXPLAIN <key>",
    b"    Which rule covers the key, and what a GET of it would do now.",
    b"KNOWN ADD <key> [<key> ...]",
    b"    Tell the known-ID filters of the fleet that the origin has these now.",
    b"HELP",
    b"    Print this help.",
)


class ForebayCommand:
    def __init__(self, local: LocalCache) -> None:
        self._local = local
        self._rules = local.rules
        self._store = local.store
        self._detector = local.detector

    async def __call__(self, client: Client, words: list[bytes]) -> bytes:
        match [word.upper() for word in words[1:]]:
            case [b"HELP"]:
                return array([b"+%b\r\n" % line for line in _HELP])
            case [b"STATS"]:
                return self._stats(client)
            case [b"EXPLAIN", _]:
                return await explain(self._local, client, words[2])
            case [b"KNOWN", b"ADD", _, *_]:
                return await add_known(self._local, client, words[3:])
            case [b"HOTKEYS"]:
                return await self._hot_keys(client)
        return error(
            b"ERR unknown subcommand or wrong number of arguments for '%b'. Try FOREBAY HELP."
            % words[1][:128]
        )

    def _stats(self, client: Client) -> bytes:
        counters = [rule.counters for rule in (self._rules.none, *self._rules.all)]
        stats = {
            b"version": bulk(__version__.encode()),
            b"mode": bulk(self._rules.mode.encode()),
            b"cache_hits": integer(sum(each.hits for each in counters)),
            b"cache_misses": integer(sum(each.misses for each in counters)),
            b"bloom_rejections": integer(sum(each.bloom_rejections for each in counters)),
            b"stale_hits": integer(sum(each.stale_hits for each in counters)),
            b"sampled_answers": integer(sum(each.samples for each in counters)),
            b"bound_violations": integer(sum(each.violations for each in counters)),
            b"cache_entries": integer(self._store.count),
            b"cache_bytes": integer(self._store.used),
        }
        flat = [part for name, value in stats.items() for part in (bulk(name), value)]
        return mapping(flat, client.lane.profile.protocol)

    async def _hot_keys(self, client: Client) -> bytes:
        # The user must be allowed to list keys at all, and then to look at each of these.
        verdict = await client.lane.call(command("SCAN", 0, "COUNT", 1), NO_SLOT)
        if is_error(verdict):
            return verdict
        hottest = []
        for hot in self._detector.hottest():
            kind = await client.lane.call(
                command("TYPE", hot.key), client.topology.slot_of(hot.key)
            )
            if not is_error(kind):
                hottest.append(hot)
        return array([array([bulk(hot.key), integer(round(hot.rate))]) for hot in hottest])
