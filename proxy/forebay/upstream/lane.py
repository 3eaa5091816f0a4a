"""One client's way upstream, which keeps its commands in order across links and redirects.

The client changes link or route only when all it sent before is answered: `is_clear` says so.
Requests that a node turned away are sent again one at a time, in the order they came back.
"""

from collections import deque
from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.commands.slots import NO_SLOT, slot_of
from forebay.resp.encoding import command
from forebay.resp.replies import ERROR, is_error
from forebay.upstream.endpoint import Profile
from forebay.upstream.node import MAX_LINKS, Node
from forebay.upstream.redirects import (
    ASK,
    DEMOTED,
    LINK_LOST,
    MOVED,
    OVERTOOK,
    TRYAGAIN,
    Redirect,
    find_redirect,
)
from forebay.upstream.request import PINNED, Call, Recipient, Request
from forebay.upstream.route import Route
from forebay.upstream.topology import Topology

MAY_HAVE_RUN: Final = "the command may have run"
_ASKING: Final = command(b"ASKING")
MAX_IN_FLIGHT: Final = 1024
_FIRST_WINDOW: Final = 32
_WINDOW_BYTES: Final = 4 * 1024 * 1024
_LONG_BYTES: Final = 16 * 1024
_RETRY_SECONDS: Final = 0.01
_WOKEN: Final = b"-UNBLOCKED client unblocked via CLIENT UNBLOCK"


@final
class _Detour:
    def __init__(self, request: Request, redirect: Redirect, deadline: float) -> None:
        self.request = request
        self.frame = request.frame
        self.more_replies = request.more_replies
        self.redirect = redirect
        self.deadline = deadline
        self.attempts = 0


@final
class Lane(Route):
    def __init__(self, topology: Topology, profile: Profile, owner: Recipient) -> None:
        super().__init__(topology, profile)
        self.in_flight: i64 = 0
        self.bytes_in_flight: i64 = 0
        # How many reads and scripts may be in flight. Their replies can be long, and nothing slows
        # a shared link down, so each burst starts small and grows while they turn out short.
        self._window: i64 = _FIRST_WINDOW
        self._reads_in_flight: i64 = 0
        self.follows_redirects = True
        self.written_to: set[Node] = set()
        self._last_written: Node | None = None
        self._context = topology.context
        self._owner = owner
        self._sent: i64 = 0
        self._last_write: i64 = 0  # its number, or 0 if no write may be in flight
        self._detours: deque[_Detour] = deque()
        self._detouring = False
        self._detoured_slots: set[int] = set()
        self._left_demoted = False  # what is in flight went to a primary that is one no longer
        # Slots with a multi-key command in flight, and whether one of those writes. During a
        # migration such a command is put off, and nothing that it conflicts with may pass it.
        self._guarded: dict[int, bool] = {}

    def is_clear(self, slot: i64, writes: bool) -> bool:
        if self.in_flight == 0:
            return True
        if self._epoch != self.topology.epoch or self._detouring:
            return False
        if self.topology.leaving and slot in self.topology.leaving:
            return False  # its keys are on two nodes, so only one at a time keeps their order
        if self._guarded:
            guard_writes = self._guarded.get(slot)
            return guard_writes is None or not (writes or guard_writes)
        return True

    def is_full(self) -> bool:
        return self._reads_in_flight >= self._window or self.in_flight >= MAX_IN_FLIGHT

    def end_burst(self) -> None:
        if self.in_flight == 0 and self._window > _FIRST_WINDOW:
            self._window = _FIRST_WINDOW

    def is_clear_to_read(self, keys: list[bytes]) -> bool:
        if self._guarded or self.topology.leaving:
            return all(self.is_clear(slot_of(key), False) for key in keys)
        return self.is_clear(NO_SLOT, False)

    def guard(self, slot: i64, writes: bool) -> None:
        self._guarded[slot] = writes or self._guarded.get(slot, False)

    def send(self, request: Request) -> None:
        self.send_to(self.topology.owner(request.slot), request)

    def send_to(self, node: Node, request: Request) -> None:
        if self.in_flight == 0:
            self._epoch = self.topology.epoch
            self._last_write = 0
        self.in_flight += 1
        self.bytes_in_flight += len(request.frame)
        self._context.bytes_in_flight += len(request.frame)
        if _may_read_much(request):
            self._reads_in_flight += 1
        self._sent += 1
        request.number = self._sent
        if request.writes:
            self._last_write = self._sent
        request.sender = self
        request.detoured = request.detoured or self._left_demoted
        self._transmit(node, request)

    async def call(self, frame: bytes, slot: i64) -> bytes:
        call = Call(frame)
        call.slot = slot
        self.send(call)
        return await call.result

    async def call_node(self, node: Node, frame: bytes) -> bytes:
        call = Call(frame)
        call.slot = PINNED
        self.send_to(node, call)
        return await call.result

    def _transmit(self, node: Node, request: Request) -> None:
        link = self.link_to(node)
        if link is None:
            self._give_up(request, node.down or f"{node.label} has {MAX_LINKS} links already")
            return
        if request.writes and node is not self._last_written:
            self._last_written = node
            self.written_to.add(node)
        link.send(request)

    def forget_former_primaries(self) -> None:
        """Their writes have moved with a failover, to any of the others."""
        if not self.written_to.issubset(self.topology.primaries):
            self.written_to, self._last_written = set(self.topology.primaries), None

    def answered(self, request: Request, reply: bytes) -> None:
        if len(reply) * self._window > _WINDOW_BYTES:
            self._window = _WINDOW_BYTES // len(reply) + 1
        elif self._window < MAX_IN_FLIGHT and _may_read_much(request):
            self._window += 1
        if len(reply) and reply[0] == ERROR and self._is_redirected(request, reply):
            return
        if self._detouring and not request.detoured and self._ran_out_of_turn(request, reply):
            return
        if len(reply) > _LONG_BYTES or len(request.frame) > _LONG_BYTES:
            on_long = self._context.on_long
            if on_long is not None and not is_error(reply):
                on_long(request.frame, max(len(reply), len(request.frame)))
        self._arrive(request)
        request.settle(reply)
        self._depart(request)

    def _ran_out_of_turn(self, request: Request, reply: bytes) -> bool:
        """Deals with a command that ran while one before it was turned away."""
        if self._left_demoted and request.repeatable:
            self._detour(request, Redirect(DEMOTED))
        elif self._left_demoted and request.writes and not is_error(reply):
            # A script that wrote no key. It may have published, so it cannot be sent again.
            self._give_up(request, "the command ran on a primary that had been demoted")
        elif request.slot in self._detoured_slots and self._may_read_again(request):
            self._detour(request, Redirect(OVERTOOK))
        else:
            return False
        return True

    def _may_read_again(self, request: Request) -> bool:
        """Not behind a later write, whose effect it would see too early."""
        return request.repeatable and self._last_write < request.number

    def failed(self, request: Request, cause: str, was_sent: bool) -> None:
        repeatable = request.repeatable if request.writes else self._may_read_again(request)
        safe = (repeatable or not was_sent) and self.follows_redirects
        if safe and not request.detoured and request.slot != PINNED:
            self._detour(request, Redirect(LINK_LOST))
        else:
            ran = was_sent and request.writes
            self._give_up(request, f"{cause}; {MAY_HAVE_RUN}" if ran else cause)

    def _give_up(self, request: Request, cause: str) -> None:
        self._context.count_error("upstream")
        self._arrive(request)
        request.fail(cause)
        self._depart(request)

    def _arrive(self, request: Request) -> None:
        if self._detouring and self._detours[0].request is request:
            detour = self._detours[0]
            earlier = request.earlier
            if earlier and request.more_replies > detour.more_replies:
                del earlier[0]  # ASKING's
            request.frame = detour.frame

    def _depart(self, request: Request) -> None:
        self.in_flight -= 1
        self.bytes_in_flight -= len(request.frame)
        self._context.bytes_in_flight -= len(request.frame)
        if _may_read_much(request):
            self._reads_in_flight -= 1
        if self._detouring and self._detours[0].request is request:
            self._detours.popleft()
            self._detouring = len(self._detours) > 0
            if self._detouring:
                self._context.loop.call_soon(self._replay)
        if self.in_flight == 0:
            self._left_demoted = False
            if self._detoured_slots:
                self._detoured_slots.clear()
            if self._guarded:
                self._guarded.clear()
            self._owner.wake()

    def _is_redirected(self, request: Request, error: bytes) -> bool:
        topology = self.topology
        if error.startswith(b"-CLUSTERDOWN"):
            topology.stale.set()
        redirect = find_redirect(request, error)
        if redirect is None and self.last_node.retired and error.startswith(_WOKEN):
            redirect = Redirect(DEMOTED)
        if redirect is None or request.slot == PINNED:
            return False
        if redirect.kind == DEMOTED:
            if not self._leave_demoted(request):
                return False
        elif not topology.clustered or (
            request.runs_script and self._is_feigned(request, redirect)
        ):
            return False
        elif redirect.kind == MOVED:
            topology.move_slot(redirect.slot, self._target(redirect, request))
        elif redirect.kind == ASK:
            topology.note_leaving(redirect.slot)
            self._detoured_slots.add(redirect.slot)
        if not self.follows_redirects or (redirect.kind == TRYAGAIN and not request.patient):
            return False
        self._detour(request, redirect)
        return True

    def _leave_demoted(self, request: Request) -> bool:
        """Returns False if there is nowhere else to go."""
        topology, node = self.topology, self.last_node
        topology.stale.set()
        if self.allowance and node in self.own_links:
            self.own_links[node].close("its node was demoted")  # as Redis is about to
        if topology.clustered:
            return True
        if request.detoured:
            return False
        if not node.retired and not self._left_demoted:
            if node.is_replica():
                return False
            topology.redial()
        self._left_demoted = self.follows_redirects
        return True

    def _is_feigned(self, request: Request, redirect: Redirect) -> bool:
        """A script that did run can return any error that it likes."""
        if redirect.kind == TRYAGAIN:
            return not self._guarded  # Redis says so only of several keys
        if redirect.slot != request.slot:
            return True
        same_route = self._epoch == self.topology.epoch and not request.detoured
        return same_route and self._target(redirect, request) is self.topology.owner(request.slot)

    def _target(self, redirect: Redirect, request: Request) -> Node:
        return self.topology.node_at(redirect.target(self.topology.owner(request.slot).endpoint))

    def _detour(self, request: Request, redirect: Redirect) -> None:
        context = self._context
        context.redirects[redirect.kind] = context.redirects.get(redirect.kind, 0) + 1
        request.detoured = True
        if self._detouring and self._detours[0].request is request:
            detour = self._detours[0]
            detour.redirect = redirect
            context.loop.call_later(min(detour.attempts - 1, 5) * _RETRY_SECONDS, self._replay)
            return
        self._detours.append(_Detour(request, redirect, monotonic() + context.timeout))
        if not self._detouring:
            self._detouring = True
            context.loop.call_soon(self._replay)

    def _replay(self) -> None:
        detour = self._detours[0]
        request, redirect = detour.request, detour.redirect
        request.frame, request.more_replies = detour.frame, detour.more_replies
        request.earlier = None
        detour.attempts += 1
        if self._owner.left:
            self._give_up(request, "its client left")
        elif detour.attempts > 1 and monotonic() > detour.deadline:
            timeout = self._context.timeout
            self._give_up(request, f"no node took the command in {timeout:g} s ({redirect.kind})")
        elif redirect.kind == ASK:
            request.frame = _ASKING + detour.frame
            request.more_replies += 1
            self._transmit(self._target(redirect, request), request)
        else:
            if redirect.kind == MOVED:
                request.slot = redirect.slot
            self._transmit(self.topology.owner(request.slot), request)


def _may_read_much(request: Request) -> bool:
    return request.runs_script or not request.writes
