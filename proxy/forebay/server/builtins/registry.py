"""Finds and runs the handler of a built-in command."""

from forebay.commands import exceptions
from forebay.commands.slots import NO_SLOT
from forebay.commands.spec import WRITES, WRITES_SILENTLY, Spec
from forebay.resp.encoding import command, own_error
from forebay.resp.requests import arguments
from forebay.server import watch
from forebay.server.builtins import cluster, connection, fan_out, info, pubsub, tracking, wait
from forebay.server.builtins.clients import ClientCommands
from forebay.server.builtins.login import LoginCommands
from forebay.server.client import Client
from forebay.server.gate import BEFORE_LOGIN, Gate
from forebay.server.services import Handler


class BuiltIns:
    def __init__(
        self, clients: dict[int, Client], gate: Gate, login: LoginCommands, forebay_command: Handler
    ) -> None:
        self._gate = gate
        self._handlers: dict[bytes, Handler] = {
            **connection.HANDLERS,
            **login.handlers(),
            **pubsub.HANDLERS,
            **cluster.HANDLERS,
            **fan_out.HANDLERS,
            **ClientCommands(clients).handlers(),
            **tracking.TrackingCommands(clients).handlers(),
            **dict.fromkeys(exceptions.REFUSED, _refuse),
            **dict.fromkeys(exceptions.HTTP, self._hang_up),
            b"watch": watch.watch,
            b"unwatch": watch.unwatch,
            b"wait": wait.wait,
            b"waitaof": wait.wait,
            b"info": info.cluster_info,
            b"forebay": forebay_command,
        }

    async def run(self, client: Client, spec: Spec, frame: bytes) -> bytes:
        if self._gate.is_stranger(client) and spec.name not in BEFORE_LOGIN:
            verdict = await client.lane.call(command("PING"), NO_SLOT)
            if verdict.startswith(b"-NOAUTH"):
                return verdict
            if verdict == b"+PONG\r\n" and client.lane.profile.credentials is None:
                client.topology.note_open_access()
        handler = self._handlers.get(spec.name) or self._handlers.get(spec.name.partition(b"|")[0])
        if handler is not None:
            return await handler(client, arguments(frame))
        reply = await fan_out.on_every_node(client, spec, frame)
        if spec.effect >= WRITES:
            client.lane.written_to.update(client.topology.primaries)
            client.coherence.blind_write_answered(NO_SLOT)
        if spec.effect == WRITES_SILENTLY:
            client.coherence.void_everything()
        return reply

    async def _hang_up(self, client: Client, words: list[bytes]) -> bytes:
        self._gate.hang_up_on_http(client)
        return b""


async def _refuse(client: Client, words: list[bytes]) -> bytes:
    name = client.last_command.decode().replace("|", " ").upper()
    return own_error(f"{name} cannot go through a proxy; send it to Redis directly")
