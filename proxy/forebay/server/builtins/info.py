"""INFO on a Cluster: one primary's report, with the quantities of all of them added up."""

import asyncio
import re

from forebay.resp.encoding import decode, pack, text
from forebay.resp.replies import is_error
from forebay.server.client import Client

_ADDS_UP = re.compile(
    rb"(connected|blocked|tracking|pubsub)_(clients|channels|patterns)|pubsubshard_channels"
    rb"|used_memory(_rss|_dataset|_overhead|_peak)?|maxmemory|total_(?!system|forks).*"
    rb"|instantaneous_ops_per_sec|rejected_connections|(expired|evicted)_keys"
    rb"|keyspace_(hits|misses)|rdb_changes_since_last_save"
    rb"|keys|expires|subexpiry|calls|usec|rejected_calls|failed_calls|count"
)
_HAS_PARTS = re.compile(rb"db\d+|(cmd|error)stat_.*")
_AS_ONE_SERVER = {b"redis_mode": b"standalone", b"server_mode": b"standalone", b"role": b"master"}

Report = dict[bytes, dict[bytes, bytes]]


async def cluster_info(client: Client, words: list[bytes]) -> bytes:
    # Clients need INFO to connect at all, so a node that is down is left out.
    topology, frame = client.topology, pack(words)
    nodes = [node for node in topology.primaries if not node.down] or [topology.home]
    replies = await asyncio.gather(*(client.lane.call_node(node, frame) for node in nodes))
    reports = [_parse(decode(reply)) for reply in replies if not is_error(reply)]
    if not reports:
        return replies[0]
    total = reports[0]
    for report in reports[1:]:
        for section, facts in report.items():
            _add(total.setdefault(section, {}), facts)
    sections = [
        b"%b\r\n%b" % (section, b"".join(_line(facts, name) for name in facts))
        for section, facts in total.items()
    ]
    return text(b"\r\n".join(sections), client.lane.profile.protocol)


def _parse(report: bytes) -> Report:
    sections: Report = {}
    facts: dict[bytes, bytes] = {}
    for line in report.splitlines():
        if line.startswith(b"#"):
            facts = sections.setdefault(line, {})
        elif line:
            name, _, value = line.partition(b":")
            facts[name] = value
    return sections


def _add(total: dict[bytes, bytes], facts: dict[bytes, bytes]) -> None:
    for name, value in facts.items():
        known = total.get(name)
        if known is None:
            total[name] = value
        elif _HAS_PARTS.fullmatch(name):
            parts = _parts(known)
            _add(parts, _parts(value))
            total[name] = b",".join(b"%b=%b" % part for part in parts.items())
        elif _ADDS_UP.fullmatch(name) and known.isdigit() and value.isdigit():
            total[name] = b"%d" % (int(known) + int(value))


def _parts(value: bytes) -> dict[bytes, bytes]:
    return dict(part.partition(b"=")[::2] for part in value.split(b","))


def _line(facts: dict[bytes, bytes], name: bytes) -> bytes:
    value = _AS_ONE_SERVER.get(name, facts[name])
    exact = name.removesuffix(b"_human")
    if exact != name and _ADDS_UP.fullmatch(exact) and exact in facts:
        value = b"%.2fM" % (int(facts[exact]) / 2**20)
    return b"%b:%b\r\n" % (name, value)
