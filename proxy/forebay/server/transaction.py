"""MULTI to EXEC. Commands are gathered here and sent in one piece, so a transaction needs no link
of its own, and can follow a redirect like any other command.

A client that waits for each QUEUED gets Redis's own verdict all the same: its commands are queued
on a borrowed link, in a transaction that is then discarded.
"""

from typing import Final, final

from forebay.commands.slots import CROSSSLOT, MANY_SLOTS, NO_SLOT, common_slot
from forebay.commands.spec import ALONE, BUILT_IN, CLUSTER_BUILT_IN, WRITES, Spec
from forebay.commands.table import INVALID
from forebay.resp.buffer import ProtocolError
from forebay.resp.encoding import NIL3, OK, array, command, is_own_error, own_error
from forebay.resp.replies import ARRAY, elements, is_error, is_nil
from forebay.resp.requests import MAX_REQUEST_BYTES, arguments, parse_integer
from forebay.server.client import Client
from forebay.server.services import Services
from forebay.server.split_transaction import can_split, run_split
from forebay.server.watch import is_watch_intact, unwatch
from forebay.server.writes import Write
from forebay.upstream.link import MAX_SHARED_COMMAND_BYTES, Link, Listener
from forebay.upstream.node import Node
from forebay.upstream.request import Call, Request

QUEUED: Final = b"+QUEUED\r\n"
_ABORTED: Final = b"-EXECABORT Transaction discarded because of previous errors.\r\n"
_BAD_EXEC: Final = (
    b"-EXECABORT Transaction discarded because of: wrong number of arguments for 'exec' command\r\n"
)
_MULTI: Final = command(b"MULTI")
_EXEC: Final = command(b"EXEC")
_PLACEHOLDER: Final = command(b"PING")
_ABOUT_ROUTING: Final = (b"-MOVED", b"-ASK", b"-TRYAGAIN", b"-CROSSSLOT", b"-READONLY You can't")
_NO_WATCH: Final = b"-ERR WATCH inside MULTI is not allowed\r\n"
_FORGIVEN: Final = (b"-ERR MULTI calls can not be nested", _NO_WATCH)
# Built-in commands that mean the same on any link when they are part of a transaction.
_RUN_UPSTREAM: Final = frozenset(
    b"watch unwatch wait waitaof monitor select client|unpause script|kill function|kill "
    b"function|stats module|load module|loadex module|unload auth hello".split()
)
# These run upstream in their place, and again after EXEC so that the client follows its link.
_CHANGE_PROFILE: Final = (b"select", b"auth", b"hello")


@final
class Queued:
    def __init__(self, spec: Spec, frame: bytes, built_in: bool) -> None:
        self.spec = spec
        self.frame = frame
        self.built_in = built_in  # a placeholder is sent, and the command runs here after EXEC


@final
class Transaction:
    def __init__(self, client: Client, services: Services) -> None:
        self._client = client
        self._services = services
        self._write = Write(services.forwarder.writes, client)
        self._commands: list[Queued] = []
        self._frames = [_MULTI]
        self.size = 0
        self._verdicts: list[bytes] = []  # one for each frame that has been answered
        self._places: list[Request] = []  # in the client's queue, for those that have not
        self._trial: tuple[Node, Link] | None = None
        self.doomed = False
        self._refusals: dict[int, bytes] = {}  # by a guard, for the frame at that place
        self._selects = False
        self._travels_alone = False
        self._keep_place()

    def _keep_place(self) -> None:
        place = Request(b"")
        self._client.expect(place)
        self._places.append(place)

    def owes_replies(self) -> bool:
        return bool(self._places)

    def queue(self, spec: Spec, frame: bytes, first: bytes) -> None:
        self.size += len(frame) + 200
        if self.size > MAX_REQUEST_BYTES:
            raise ProtocolError("transaction is larger than 1 GiB")
        clustered = self._client.topology.clustered
        built_in = spec.handling == BUILT_IN or (spec.handling == CLUSTER_BUILT_IN and clustered)
        built_in = built_in and spec.allowed_in_multi and spec.name not in _RUN_UPSTREAM
        if spec.effect >= WRITES and not built_in:
            frame = self._write.include(spec, frame, first, None)
        if not built_in and spec.handling in (BUILT_IN, ALONE):
            self._travels_alone = True  # were MULTI refused, it would run for real
        if spec.name == b"select":
            self._selects = True
            self._write.database = min(max(parse_integer(first) or 0, 0), 2**31)
        self._commands.append(Queued(spec, frame, built_in))
        # A script is also loaded in its place, for the commands behind it.
        self._frames.append(_PLACEHOLDER if built_in and spec.name != b"script|load" else frame)
        self._keep_place()

    def refuse(self, refusal: bytes) -> None:
        """As in Redis, a command that may not run dooms its transaction."""
        self.doomed = True
        self._refusals[len(self._frames)] = refusal
        self.queue(INVALID, _PLACEHOLDER, b"")

    async def verify(self) -> bool:
        """Gets the verdicts that are owed. Returns False if upstream refuses MULTI itself."""
        if not self._verdicts:
            opened = await self._open_trial()
            if is_error(opened):
                self._give_verdicts([opened] * len(self._places))
                return False
            self._give_verdicts([opened])
        verdicts = [QUEUED] * len(self._places)
        if self._trial is not None:
            calls = [Call(frame) for frame in self._frames[len(self._verdicts) :]]
            for call in calls:
                self._trial[1].send(call)
            replies = [await call.result for call in calls]
            verdicts = [QUEUED if is_own_error(reply) else reply for reply in replies]
        self._give_verdicts(verdicts)
        return True

    async def _open_trial(self) -> bytes:
        """With no link to ask on, all is accepted for now, and EXEC brings the verdict."""
        node = self._client.topology.home
        if node.down:
            return OK
        link = node.borrow(self._client.lane.profile, Listener())
        opened = await link.call(_MULTI)
        if is_error(opened):
            node.give_back(link, True)
        else:
            self._trial = (node, link)
        return OK if is_own_error(opened) else opened

    def _give_verdicts(self, replies: list[bytes]) -> None:
        topology = self._client.topology
        # Where a command runs is decided at EXEC, unless the one server is a replica for good.
        routed = topology.clustered or not topology.home.is_replica()
        for place, reply in zip(self._places, replies, strict=False):
            verdict = reply
            if routed and is_error(reply) and reply.startswith(_ABOUT_ROUTING) and self._verdicts:
                is_watch = self._commands[len(self._verdicts) - 1].spec.name == b"watch"
                verdict = _NO_WATCH if is_watch else QUEUED
            verdict = self._refusals.get(len(self._verdicts), verdict)
            self._verdicts.append(verdict)
            place.finish(verdict)
        del self._places[: len(replies)]

    def _end_trial(self) -> None:
        if self._trial is not None:
            (node, link), self._trial = self._trial, None
            node.give_back(link, False)

    async def abandon(self) -> bytes | None:
        await self.verify()
        self._end_trial()
        return None

    async def end(self, spec: Spec, frame: bytes) -> bytes | None:
        client = self._client
        if spec.name == b"exec" and not self._is_doomed():
            self._end_trial()
            return await self._execute()
        await self.abandon()
        if spec.name in (b"reset", b"quit"):
            return await self._services.run_built_in(client, spec, frame)
        await unwatch(client)
        return _BAD_EXEC if spec is INVALID else _ABORTED if spec.name == b"exec" else OK

    def _is_doomed(self) -> bool:
        return self.doomed or any(
            is_error(seen) and not seen.startswith(_FORGIVEN) for seen in self._verdicts
        )

    async def _execute(self) -> bytes | None:
        client = self._client
        if any(queued.spec.name == b"client|tracking" for queued in self._commands[:-1]):
            # It would run after EXEC, too late for the reads behind it.
            return await self._refuse(own_error("send CLIENT TRACKING before MULTI; nothing ran"))
        slot = self._slot()
        if slot == MANY_SLOTS:
            commands = [(queued.spec, queued.frame) for queued in self._commands]
            watched = client.own.watching or client.own.watch_failed
            if watched or not can_split(self._services.reads.local.rules, commands):
                return await self._refuse(CROSSSLOT)
            self._give_verdicts([QUEUED if place else OK for place in self._owed()])
            self._launch()
            result = run_split(client.lane, commands)
            self._write.follow()
            reply, self._write.detoured = await result
        elif not is_watch_intact(client, slot):
            return await self._refuse(self._nil())
        else:
            reply = await self._send(slot)
        await self._conclude(reply)
        return None

    def _owed(self) -> range:
        return range(len(self._verdicts), len(self._frames))

    def _slot(self) -> int:
        if not self._client.topology.clustered:
            return NO_SLOT
        keys = [key for each in self._commands for key in each.spec.keys(arguments(each.frame))]
        slots = {int(common_slot(keys)), int(self._client.own.watched_slot)} - {NO_SLOT}
        covers_all = any(
            each.spec.handling == CLUSTER_BUILT_IN and each.spec.effect for each in self._commands
        )
        if len(slots) > 1 or (slots and covers_all):
            return MANY_SLOTS
        return slots.pop() if slots else NO_SLOT

    async def _refuse(self, reply: bytes) -> bytes:
        await self.abandon()
        await unwatch(self._client)
        return _ABORTED if self._is_doomed() else reply

    def _nil(self) -> bytes:
        return NIL3 if self._client.lane.profile.protocol == 3 else b"*-1\r\n"

    def _launch(self) -> None:
        self._write.launch()
        self._client.expect(self._write)

    async def _send(self, slot: int) -> bytes:
        client, lane = self._client, self._client.lane
        if self._travels_alone or self.size > MAX_SHARED_COMMAND_BYTES:
            client.own.acquire()
        call = Call(b"".join([*self._frames, _EXEC]))
        call.slot, call.writes, call.more_replies = slot, True, len(self._frames)
        if self._selects:
            # The link goes back to where it was, and the client then follows by itself.
            call.frame += command(b"SELECT", lane.profile.database)
            call.more_replies += 1
        watched = bool(client.own.watching)
        lane.follows_redirects = not watched and not self._selects
        self._launch()
        lane.send(call)
        self._write.follow()
        reply = await call.result
        lane.follows_redirects = True
        client.own.forget_watches()
        self._write.slot, self._write.detoured = slot, call.detoured
        replies = call.earlier or []
        if len(replies) > len(self._frames):
            reply = replies.pop()
        turned_away = is_error(reply) and any(
            seen.startswith(_ABOUT_ROUTING) for seen in [*replies, reply]
        )
        replies += [reply] * (len(self._frames) - len(replies))
        self._give_verdicts(replies[len(self._verdicts) :])
        if is_error(replies[0]) and lane.listener is not None:
            client.own.dirty = True
        if turned_away and not self._is_doomed():
            return self._nil() if watched else own_error("the transaction's node has changed")
        return reply

    async def _conclude(self, reply: bytes) -> None:
        """Runs the commands that concern this connection, and puts their replies in place."""
        local = any(each.built_in or each.spec.name in _CHANGE_PROFILE for each in self._commands)
        if not local or reply[0] != ARRAY or is_nil(reply):
            self._write.settle(reply)
            return
        # The write is settled first, while the client still has the profile that it wrote with.
        results = elements(reply)
        self._write.settle(b"")
        ran = zip(self._commands, self._verdicts[1:], strict=True)
        for place, queued in enumerate([queued for queued, seen in ran if seen == QUEUED]):
            if queued.built_in or (
                queued.spec.name in _CHANGE_PROFILE and not is_error(results[place])
            ):
                result = await self._services.run_built_in(self._client, queued.spec, queued.frame)
                results[place] = result or OK
        self._client.answer(array(results))
