"""Reads a client's commands and hands each to the part that deals with it.

A command that cannot start yet stays in the reader, and is tried again when the client is woken.
"""

import logging
from collections.abc import Awaitable
from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.commands.blocking import blocking_time
from forebay.commands.spec import (
    ALONE,
    BUILT_IN,
    CLUSTER_BUILT_IN,
    GET,
    HASH_READ,
    MGET,
    READS,
    TRANSACTION,
    WRITES,
    Spec,
)
from forebay.commands.table import INVALID
from forebay.resp.buffer import ProtocolError
from forebay.resp.encoding import error, own_error
from forebay.resp.requests import HttpRequestError, RequestReader, arguments
from forebay.server.connection import Connection
from forebay.server.multi_read import MAX_CACHED_KEYS, MultiRead
from forebay.server.services import Services
from forebay.server.transaction import Transaction
from forebay.upstream.link import MAX_SHARED_COMMAND_BYTES
from forebay.upstream.waiting import spawn

log = logging.getLogger(__name__)

MAX_COMMANDS_PER_TURN: Final = 512  # then the other clients come first
MAX_UNREAD_BYTES_BEFORE_LOGIN: Final = 64 * 1024
_BULKY_BYTES: Final = 4096  # such a command waits while too many bytes are in flight
_RETRY_SECONDS: Final = 0.01

_ALLOWED_WHILE_SUBSCRIBED: Final = (b"subscribe", b"quit", b"reset", b"ping")


@final
class Session(Connection):
    def __init__(self, number: int, services: Services) -> None:
        super().__init__(number, services)
        self._reads = services.reads
        self._screened = False  # the guards have passed the reader's command
        self._stalled = False  # the reader's command has not started
        self._running = False  # a coroutine has the session
        self._alone = False  # nothing starts until all that is in flight has been answered
        self._transaction: Transaction | None = None
        self._finished = False

    def buffered(self) -> int:
        size = int(self._reader.buffered()) + (len(self._reader.frame) if self._stalled else 0)
        return size + super().buffered() + (self._transaction.size if self._transaction else 0)

    def evict(self, cause: str) -> None:
        super().evict(cause)
        self._reader = RequestReader()
        self._stalled = False

    def let_commands_finish(self) -> None:
        if self.lane.in_flight:
            self._alone = True

    def run(self) -> None:
        if self._finished:
            return
        if self.outbox.held and self.transport is not None:
            self.outbox.pump(self.transport)
        if self.held and self.fences_awaited == 0:
            self.resolve_held()
        self.collect_replies()
        if self._alone and not self._running and self.lane.in_flight == 0:
            self._alone = False
            self.lane.end_blocking()
            self.own.release_if_unneeded()
        starved = False
        if not (self.held or self._alone or self.closing):
            starved = self._start_commands()
        self.gathers = self.gathers and self.lane.listener is None
        self.flush_with_the_rest()
        if self.outbox.held > MAX_UNREAD_BYTES_BEFORE_LOGIN and self._gate.is_stranger(self):
            self._gate.close_stranger(self, "it has not logged in, and does not read")
        if self._paused or not starved:
            self._pace_input(starved)
        if self._input_ended or self.closing:
            self._wind_down(starved)

    def _start_commands(self) -> bool:
        """Returns True if it stopped for lack of input."""
        reader = self._reader
        now = self.active_at = monotonic()
        reader.before_login = self._gate.is_stranger(self)
        is_first_burst = self.is_owed_nothing()
        if is_first_burst and not self._stalled:
            self.won_lease = self.is_awaited = False
        try:
            for _ in range(i64(MAX_COMMANDS_PER_TURN)):
                if self._alone or self.closing:
                    return False
                if not self._stalled:
                    self._screened = False
                    if not reader.advance():
                        return self._ran_dry()
                    self.context.commands += 1
                    self.gathers = is_first_burst
                    self.muted = self.replies_off or self.skip_next_reply
                    self.skip_next_reply = False
                self._stalled = self.is_full(self._transaction is not None) or not self._start(now)
                if self._stalled:
                    return False
            self.wake()
        except HttpRequestError:
            self._gate.hang_up_on_http(self)
        except ProtocolError as failure:
            self.topology.context.count_error("protocol")
            self.muted = self.replies_off
            self.answer(error(b"ERR Protocol error: " + str(failure).encode("latin-1")))
            self.closing = True
        return False

    def _ran_dry(self) -> bool:
        self.lane.end_burst()
        transaction = self._transaction
        if transaction is None or not transaction.owes_replies() or self._reader.buffered():
            return True
        return not self._run_alone(self._verify(transaction))

    async def _verify(self, transaction: Transaction) -> bytes | None:
        if not await transaction.verify():
            self._transaction = None
        return None

    def _start(self, now: float) -> bool:
        reader = self._reader
        spec = self.topology.table.find(reader.name, reader.first, reader.count)
        self.last_command = spec.name
        if not self.topology.known and not self.topology.needs_password:
            return self._start_without_upstream(spec)
        if (spec.effect >= WRITES or self._gate.screens_reads) and not self._screened:
            if self._is_refused(spec, now):
                return True
            self._screened = True
        if self.standing.resume_at > now:
            return self._sleep(self.standing.resume_at - now)
        context = self.context
        if context.bytes_in_flight > context.max_buffers // 4 and self._is_bulky(spec):
            return self._sleep(_RETRY_SECONDS)
        if (self.reads_aside or self.loads_awaited) and spec.effect != READS:
            return False
        if self._transaction is not None:
            return self._start_in_transaction(self._transaction, spec)
        if self.lane.listener is not None:
            if self.lane.profile.protocol == 2 and self.own.subscriptions.any():
                return self._start_while_subscribed(spec)
        elif len(reader.frame) <= MAX_SHARED_COMMAND_BYTES:
            if spec.handling == GET:
                return self._reads.get(self, reader.frame, reader.first, now)
            if spec.handling == HASH_READ:
                return self._reads.read_hash(self, reader.frame, reader.first, now)
            if spec.handling == MGET and reader.count <= MAX_CACHED_KEYS + 1:
                return MultiRead(self._reads.local, self, spec, reader.frame).start(now)
        handling = spec.handling
        if handling == BUILT_IN or (handling == CLUSTER_BUILT_IN and self.topology.clustered):
            return self._start_built_in(spec)
        if handling == TRANSACTION:
            return self._start_transaction(spec)
        if handling == ALONE:
            seconds = blocking_time(spec.name, arguments(reader.frame))
            if seconds is not None:
                return self._start_alone(spec, seconds)
        # Where a guess at the slot is wrong, the redirect would let later commands pass.
        guessed_slot = spec.guessed and self.topology.clustered
        if guessed_slot or len(reader.frame) > MAX_SHARED_COMMAND_BYTES:
            return self._start_alone(spec, 0.0)
        self.forward_held()
        return self._services.forwarder.forward(self, spec, reader.frame, reader.first)

    def _is_refused(self, spec: Spec, now: float) -> bool:
        transaction = self._transaction
        refusal = self._gate.screen(self, spec, self._reader, now)
        if transaction is None:
            if refusal is not None:
                self.answer(refusal)
            return refusal is not None
        if self._gate.checks_logins and spec.name in (b"auth", b"hello"):
            refusal = own_error("log in before MULTI")  # in there, upstream would be the judge
        if refusal is None:
            return False
        if spec.name in (b"exec", b"discard"):
            transaction.doomed = True
            return False
        transaction.refuse(refusal)
        return True

    def _is_bulky(self, spec: Spec) -> bool:
        transaction = self._transaction
        if transaction is None:
            return len(self._reader.frame) > _BULKY_BYTES
        return spec.name == b"exec" and transaction.size > _BULKY_BYTES

    def _is_quiet(self) -> bool:
        return self.lane.in_flight == 0 and not self.held

    def _start_alone(self, spec: Spec, blocking_seconds: float) -> bool:
        if not self._is_quiet():
            return False
        self._alone = True
        self.lane.allowance = blocking_seconds
        self.own.acquire()
        self.wake()
        return self._services.forwarder.forward(self, spec, self._reader.frame, self._reader.first)

    def _start_built_in(self, spec: Spec) -> bool:
        if not self._is_quiet():
            return False
        return self._run_alone(self._services.run_built_in(self, spec, self._reader.frame))

    def _start_transaction(self, spec: Spec) -> bool:
        if spec.name != b"multi":
            self.forward_held()  # Redis has the words for EXEC without MULTI
            return self._services.forwarder.forward(self, spec, self._reader.frame, b"")
        if self.held:
            return False
        self._transaction = Transaction(self, self._services)
        return True

    def _start_in_transaction(self, transaction: Transaction, spec: Spec) -> bool:
        reader = self._reader
        bad_exec = spec is INVALID and reader.name.lower() == b"exec"
        if not bad_exec and spec.name not in (b"exec", b"discard", b"reset", b"quit"):
            transaction.queue(spec, reader.frame, reader.first)
            return True
        if not self._is_quiet():
            return False
        self._transaction = None
        return self._run_alone(transaction.end(spec, reader.frame))

    def _start_while_subscribed(self, spec: Spec) -> bool:
        if spec.name.endswith(b"subscribe") or spec.name in _ALLOWED_WHILE_SUBSCRIBED:
            return self._start_built_in(spec)
        if spec is INVALID or spec is self.topology.table.unknown:
            return self._start_alone(INVALID, 0.0)
        self.answer(
            b"-ERR Can't execute '%b': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / "
            b"RESET are allowed in this context\r\n" % spec.name
        )
        return True

    def _start_without_upstream(self, spec: Spec) -> bool:
        if not self.topology.trouble:
            self.starved_of_upstream = True  # the first attempt to reach it is still under way
            return False
        if spec.name == b"quit":
            return self._start_built_in(spec)
        self.topology.context.count_error("upstream")
        self.answer(own_error(self.topology.trouble))
        return True

    def _run_alone(self, work: Awaitable[bytes | None]) -> bool:
        self._alone = self._running = True
        self.own.hold_pushes()  # they may concern the reply, so they must not pass it
        spawn(self._await(work))
        return True

    async def _await(self, work: Awaitable[bytes | None]) -> None:
        try:
            reply = await work
            if reply is not None:
                self.answer(reply)
        except Exception:
            log.exception("a command of client %d failed inside Forebay", self.id)
            self.disconnect("its replies can no longer be trusted")
        self._running = False
        self.own.release_pushes()
        self.run()

    def _leave(self) -> None:
        if not self.left:
            self.left = True
            self._reads.local.rebuilds.client_left(self)

    def _wind_down(self, starved: bool) -> None:
        if self.lane.allowance:
            # As in Redis: a blocked client that leaves takes nothing, and runs nothing more.
            if self.transport is None or self._running:
                self._leave()
                self.disconnect("it left while blocked")
                self.own.release()
            for link in self.lane.own_links.values():
                if not link.is_idle() and not link.input_ended:
                    link.end_input()
        if not starved and not self.closing:
            return
        if self._transaction is not None and not self._running:
            transaction, self._transaction = self._transaction, None
            self._run_alone(transaction.abandon())
        if self._running or self.lane.in_flight or self.held:
            return
        self._leave()  # not before now, since its last command may be the rebuild
        if self.queue_length or self.outbox.held:
            return
        if self.lingers and not self._input_ended and self._say_goodbye():
            return
        self._finished = True
        self.own.release()
        self.coherence.leave(self.view)
        self._services.clients.pop(self.id, None)
        if self.transport is not None:
            self.transport.close()
