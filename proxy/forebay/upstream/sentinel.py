"""Asks the Sentinels where the primary is, and listens for their word of a failover."""

import asyncio

from forebay.resp.encoding import ReplyError, command, decode, fields
from forebay.upstream.endpoint import Credentials, Endpoint, Profile
from forebay.upstream.link import Link, Listener
from forebay.upstream.node import Node
from forebay.upstream.request import Request
from forebay.upstream.topology import Topology

_STRAGGLER_SECONDS = 0.1  # how long the other Sentinels get once one has answered


class Sentinels:
    def __init__(
        self,
        topology: Topology,
        endpoints: list[Endpoint],
        service: str,
        credentials: Credentials | None,
    ) -> None:
        self._topology = topology
        self._service = service
        self._profile = Profile(2, 0, credentials)
        self._nodes = [Node(topology.context, endpoint) for endpoint in endpoints]
        self._news: dict[Node, Link] = {}
        self._epoch = -1
        self._primary: Endpoint | None = None

    def tick(self, now: float) -> None:
        for node in self._nodes:
            node.tick(now)

    async def find_primary(self) -> list[Endpoint]:
        """The highest configuration epoch wins, since Sentinels hear of a failover in turn."""
        asking = {asyncio.create_task(self._ask(node)) for node in self._nodes}
        answers: list[tuple[int, Endpoint]] = []
        failure: BaseException | None = None
        while asking:
            patience = _STRAGGLER_SECONDS if answers else None
            done, asking = await asyncio.wait(
                asking, timeout=patience, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                break
            for task in done:
                if task.exception() is None:
                    answers.append(task.result())
                failure = task.exception() or failure
        for task in asking:
            task.cancel()
        if not answers:
            raise ReplyError(f"no Sentinel names a primary for {self._service!r}: {failure}")
        epoch, primary = max(answers, key=lambda answer: (answer[0], answer[1] == self._primary))
        # An older word is taken only if the newer one has failed, as after the Sentinels' reset.
        if self._primary is None or epoch >= self._epoch or self._topology.home.down:
            self._epoch, self._primary = epoch, primary
        return [self._primary]

    async def _ask(self, node: Node) -> tuple[int, Endpoint]:
        link = node.shared_link(self._profile)
        state = fields(decode(await link.call(command("SENTINEL", "MASTER", self._service))))
        address = await link.call(command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service))
        host, port = decode(address)
        if node not in self._news or self._news[node].closed:
            news = self._news[node] = node.open_link(self._profile, _News(self._topology))
            news.subscribed = True
            for channel in ("+switch-master", "+promoted-slave"):
                news.send(Request(command("SUBSCRIBE", channel)))
        return int(state[b"config-epoch"]), Endpoint(host.decode(), int(port), node.endpoint.tls)


class _News(Listener):
    def __init__(self, topology: Topology) -> None:
        self._topology = topology

    def pushed(self, link: Link, frame: bytes) -> None:
        if b"\r\nsubscribe\r\n" in frame:
            link.conclude_oldest()
        else:
            self._topology.stale.set()
