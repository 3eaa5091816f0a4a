"""A client's state, and when its next command has to wait."""

import logging
from time import monotonic
from typing import Final

from mypy_extensions import i64, mypyc_attr, trait

from forebay.coherence.coherence import Coherence
from forebay.guards.standing import Standing
from forebay.resp.encoding import own_error
from forebay.server.delivery import TIGHT_SHIFT, Delivery
from forebay.server.own_links import OwnLinks
from forebay.upstream.endpoint import Profile
from forebay.upstream.lane import Lane

log = logging.getLogger(__name__)

MAX_BYTES_IN_FLIGHT: Final = 2 * 1024 * 1024
MAX_LOADS_AWAITED: Final = 256
MAX_QUEUED_REPLIES: Final = 32768


@trait
@mypyc_attr(acyclic=True)
class CacheableRead:
    def answer_if_proved(self, now: float) -> bool:
        """Its fences are back, or overdue."""
        raise NotImplementedError

    def forward(self) -> None:
        raise NotImplementedError

    def fall_back(self, now: float) -> bool:
        """Takes an old copy if upstream is silent. Returns False while that may yet be needed."""
        raise NotImplementedError


class Client(Delivery):
    def __init__(self, number: int, coherence: Coherence) -> None:
        topology = coherence.topology
        super().__init__(topology.context)
        self.id = number
        self.topology = topology
        self.coherence = coherence
        self.lane = Lane(topology, topology.profile, self)
        self.view = coherence.enter(topology.profile)
        self.own = OwnLinks(self.lane, self.push, self.disconnect)
        self.standing = Standing()
        self.name = b""
        self.library: dict[bytes, bytes] = {}
        self.redirects_to = 0  # the client that gets this one's invalidations
        self.connected_at = self.active_at = monotonic()
        self.last_command = b"NULL"
        self.blind_writes: i64 = 0  # in flight
        self.writing: dict[bytes, int] = {}  # its writes in flight under a rule, by key
        self.held: list[CacheableRead] = []  # they wait for a fence
        self.closing = False  # nothing more is run; it closes once its replies are out
        # It is then left to hang up itself. Input to a closed socket would wipe out its replies.
        self.lingers = False
        self.reads_aside: i64 = 0  # at a replica or a copy; nothing but reads may pass them
        self.starved_of_upstream = False
        self.replies_off = False
        self.skip_next_reply = False

    def set_profile(self, profile: Profile) -> None:
        old, self.view = self.view, self.coherence.enter(profile)
        self.coherence.leave(old)
        self.lane.set_profile(profile)

    def let_commands_finish(self) -> None:
        """Nothing more starts until all that is in flight has been answered."""
        raise NotImplementedError

    def is_full(self, in_transaction: bool) -> bool:
        """Whether its next command has to wait until some of what it is owed has gone out."""
        lane = self.lane
        if self.backlogged or lane.is_full() or self.loads_awaited >= MAX_LOADS_AWAITED:
            return True
        if self.queue_length == 0 and lane.in_flight == 0:
            return False
        shrink: i64 = TIGHT_SHIFT if self.context.is_tight else 0
        if lane.bytes_in_flight >= MAX_BYTES_IN_FLIGHT >> shrink:
            return True
        # With nothing in flight the queue waits for a rebuild, whose SET may be yet to be read.
        allowance = self._backlog_limit() // (8 if lane.in_flight or self.held else 1)
        return not in_transaction and (
            self.queue_length >= MAX_QUEUED_REPLIES >> shrink or self.promised >= allowance
        )

    def resolve_held(self) -> None:
        """From the first read that the fences do not cover, all are forwarded."""
        now = monotonic()
        held, self.held = self.held, []
        for read in held:
            if self.lane.in_flight or not read.answer_if_proved(now):
                read.forward()

    def forward_held(self) -> None:
        """Before anything else goes upstream, so that no read runs after a later command."""
        if self.held:
            for read in self.held:
                read.forward()
            self.held.clear()

    def push(self, frame: bytes) -> None:
        """Passes on a message or an invalidation, behind the replies that arrived before it."""
        self.wake()
        if self.lane.in_flight == 0:
            self._append(frame)
        else:
            self._put_behind_arrived(frame)

    def buffered(self) -> int:
        """The bytes that closing this client would free."""
        if self.transport is None:
            return 0
        return self._undelivered(self.transport) + self.own.held_bytes()

    def evict(self, cause: str) -> None:
        if self.queue_length == 0 and not self.unread():
            self.answer(own_error(cause))
        self.disconnect(cause)

    def disconnect(self, cause: str) -> None:
        is_behind = self.unread() > 0
        transport, self.transport = self.transport, None
        self.closing = True
        self.outbox.clear()
        self.wake()
        if transport is not None:
            log.info("closing client %d: %s", self.id, cause)
            if is_behind or transport.is_closing():
                transport.abort()
            else:
                transport.write(b"".join(self._out))
                transport.close()

    def address(self, end: str) -> bytes:
        host, port = self.host_and_port(end)
        return b"[%b]:%d" % (host, port) if b":" in host and port else b"%b:%d" % (host, port)

    def host_and_port(self, end: str) -> tuple[bytes, int]:
        """`end` is "peername" or "sockname". A Unix socket has its path and port 0, as in Redis."""
        address = None if self.transport is None else self.transport.get_extra_info(end)
        if isinstance(address, tuple):
            return address[0].encode(), address[1]
        path = None if self.transport is None else self.transport.get_extra_info("sockname")
        return path.encode() if isinstance(path, str) else b"?", 0
