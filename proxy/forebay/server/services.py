"""What every session is served by."""

from collections.abc import Awaitable, Callable
from typing import final

from forebay.commands.spec import Spec
from forebay.insight.big_keys import BigKeys
from forebay.server.client import Client
from forebay.server.forwarding import Forwarder
from forebay.server.reads import ReadPath

# Runs while its client has nothing else in flight. Returns the reply, or None if it has queued one.
BuiltIn = Callable[[Client, Spec, bytes], Awaitable[bytes | None]]
Handler = Callable[[Client, list[bytes]], Awaitable[bytes]]


@final
class Services:
    def __init__(
        self,
        reads: ReadPath,
        forwarder: Forwarder,
        run_built_in: BuiltIn,
        clients: dict[int, Client],
        big_keys: BigKeys,
    ) -> None:
        self.big_keys = big_keys
        self.reads = reads
        self.gate = reads.local.gate
        self.forwarder = forwarder
        self.run_built_in = run_built_in
        self.clients = clients
