"""Times each feature on small and large inputs, through Forebay and any peer that has it too.

Prints microseconds of CPU for each command, in the proxy plus Redis.
"""

import argparse
import ssl
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import trustme

from bench import targets
from bench.cases import CASES, KEYS
from bench.replay import Replay, prepare
from bench.targets import VALUE, Load
from forebay.cli.options import allow_many_sockets
from support.origins import HttpOrigin
from support.servers import Cluster, Standalone
from support.wire import Wire, bulk, pack


def run_all(port, commands):
    with closing(Wire(port)) as wire:
        batch, size = [], 0
        for command in commands:
            batch.append(command)
            size += len(command[-1]) + 1000
            if size > 1_000_000:
                wire.pipeline(*batch)
                batch, size = [], 0
        wire.pipeline(*batch)


def tls_settings(stack):
    """Returns Forebay's configuration, and a client's context."""
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(file)
    return f'[tls]\ncert_file = "{file}"\nkey_file = "{file}"\n', context


def measure(case, standalone, shards, cluster, options):
    server = standalone.server
    with ExitStack() as stack:
        keep = stack.enter_context
        config, context = tls_settings(stack) if case.tls else (case.config, None)
        forebay = keep(targets.forebay(cluster if case.sharded else standalone, config))
        rivals = {"Forebay": forebay}
        if case.has_peers:
            rivals["twemproxy"] = keep(targets.twemproxy(shards if case.sharded else standalone))
        if not case.sharded:
            rivals["Redis alone"] = targets.direct(standalone)
            rivals |= targets.peers(options, standalone) if case.has_peers else {}
        run_all(server.port, case.setup())
        time.sleep(case.warm_up)
        requests = (
            [command for _ in range(case.pipeline) for command in case.commands()]
            for _ in range(case.pipelines)
        )
        pipelines = prepare(server.port, requests, case.protocol)
        tls, results = {forebay.port: context}, {}
        # Thousands of connections to each at once would pass the usual limit on open files.
        for names in [[name] for name in rivals] if case.connections > 1000 else [rivals]:
            with closing(Replay(pipelines, case.connections, 0.5, case.protocol, tls)) as load:
                results |= targets.take_turns({n: rivals[n] for n in names}, load, options.rounds)
    server.run(
        "EVAL", "for _, k in ipairs(redis.call('KEYS', 'v:*')) do redis.call('DEL', k) end", 0
    )
    return results


def repeat(step):
    """For half a second. `step` returns how many requests it has made."""
    began, requests = time.monotonic(), 0
    while time.monotonic() < began + 0.5:
        requests += step()
    return Load(requests, 0, 0, 0)


def publishing(subscribers, standalone, options):
    """Counts each message that is delivered."""
    messages = pack("message", "channel", VALUE) * 16

    def publish(publisher, listeners):
        publisher.pipeline(*[("PUBLISH", "channel", VALUE)] * 16)
        for listener in listeners:
            assert listener.take(len(messages)) == messages
        return 16 * subscribers

    def run(port):
        with ExitStack() as stack:
            wires = [stack.enter_context(closing(Wire(port))) for _ in range(subscribers + 1)]
            for listener in wires[1:]:
                listener.call("SUBSCRIBE channel")
            return repeat(partial(publish, wires[0], wires[1:]))

    with targets.forebay(standalone) as forebay:
        rivals = {"Forebay": forebay, "Redis alone": targets.direct(standalone)}
        return targets.take_turns(rivals, run, options.rounds)


def loading(standalone, options):
    numbers = count()

    def load(wire):
        ids = [next(numbers) for _ in range(16)]
        assert wire.pipeline(*(f"GET v:{n}" for n in ids)) == [bulk(f"{n} v1") for n in ids]
        return len(ids)

    def run(port):
        with closing(Wire(port)) as wire:
            return repeat(partial(load, wire))

    with (
        HttpOrigin() as origin,
        targets.forebay(standalone, f'[[rule]]\nprefix = "v:"\n{origin.loader}') as forebay,
    ):
        return targets.take_turns({"Forebay": forebay}, run, options.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names contain one")
    targets.add_peer_options(parser)
    options = parser.parse_args()
    targets.require("nutcracker")
    allow_many_sockets()
    with ExitStack() as stack:
        keep = stack.enter_context
        standalone, cluster = keep(Standalone(port=options.redis_port)), keep(Cluster())
        shards = SimpleNamespace(servers=[keep(Standalone()).server for _ in range(3)])
        targets.fill(standalone.server.port, KEYS)
        for proxy in (targets.forebay(cluster), targets.twemproxy(shards)):
            with proxy as target:
                targets.fill(target.port, KEYS)
        names = ["Forebay", "twemproxy", *targets.peers(options, standalone), "Redis alone"]
        print(f"| Case | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
        runs = {case.name: partial(measure, case, standalone, shards, cluster) for case in CASES}
        runs |= {f"Pub/sub, subscribers: {n}": partial(publishing, n, standalone) for n in (1, 100)}
        runs["GET through an HTTP loader"] = partial(loading, standalone)
        for title, run in runs.items():
            if any(text in title for text in options.only):
                costs = {name: 1e6 / each.per_cpu_second for name, each in run(options).items()}
                cells = (f"{costs[name]:,.2f}" if name in costs else "" for name in names)
                print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
