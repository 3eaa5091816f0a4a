"""One pipelined connection to a node. Replies pair with requests by order alone, so on any doubt
the link closes and fails what it holds: a reply can never reach the wrong request."""

from asyncio import CancelledError, Transport
from collections.abc import Callable
from time import monotonic
from typing import Any, Final, cast, final

from mypy_extensions import i64, mypyc_attr

from forebay.resp.buffer import ProtocolError
from forebay.resp.encoding import own_error
from forebay.resp.replies import ARRAY, PUSH, ReplyReader
from forebay.upstream.batch import Job
from forebay.upstream.context import Context, Latency
from forebay.upstream.endpoint import Endpoint, Profile
from forebay.upstream.handshake import Handshake
from forebay.upstream.queue import RequestQueue
from forebay.upstream.request import Call, Request
from forebay.upstream.sockets import describe, dial, keep_alive

# No Redis can be set to refuse less. Over its limit it hangs up, so larger commands travel alone.
MAX_SHARED_COMMAND_BYTES: Final = 1000 * 1000
_TURNED_AWAY: Final = (b"-ERR max number of clients", b"-DENIED")  # sent on connect, unasked
_STATUS: Final = 43  # +
_PONG_WHILE_SUBSCRIBED: Final = b"*2\r\n$4\r\npong\r\n"


@mypyc_attr(allow_interpreted_subclasses=True)
class Listener:
    """Hears what a link receives unasked, and of its end."""

    def pushed(self, link: "Link", frame: bytes) -> None:
        """Called in wire order with the replies."""

    def lost(self, link: "Link", cause: str) -> None:
        pass


@final
class Link(Job):
    def __init__(
        self,
        context: Context,
        endpoint: Endpoint,
        profile: Profile,
        latency: Latency,
        on_close: "Callable[[Link], None]",
    ) -> None:
        super().__init__()
        self.endpoint = endpoint
        self.profile = profile
        self.listener: Listener | None = None
        self.closed = False
        self._has_answered = False
        self.input_ended = False
        self.refusal = b""  # upstream's error, if it refused the setup
        self.allowance = 0.0  # seconds of silence that a blocking command adds to the deadline
        self.active_at = monotonic()
        self.subscribed = False  # in RESP2, arrays are then messages and not replies
        self.monitoring = False  # and then so are lines that start with a time
        self.upstream_id = 0
        self._context = context
        self._latency = latency
        self._on_close = on_close
        self.borrowed = False
        self.handshake = Handshake(profile)
        context.links_opened += 1
        self._number = context.links_opened
        self._shed_cause = ""
        self._reader = ReplyReader()
        self._unsent = RequestQueue()
        self._pending = RequestQueue()
        self._unwritten_bytes = 0
        self._transport: Transport | None = None
        self._connecting = context.loop.create_task(self._connect())

    def send(self, request: Request) -> None:
        self._unsent.append(request)
        self._context.sends.add(self)

    async def call(self, frame: bytes) -> bytes:
        call = Call(frame)
        self.send(call)
        return await call.result

    def conclude_oldest(self) -> None:
        """For a command such as SUBSCRIBE, whose success shows only in pushes."""
        request = self._pending.pop()
        request.sender.answered(request, b"")

    def end_input(self) -> None:
        """Tells Redis that nothing follows, so it answers what it can at once and hangs up."""
        self.input_ended = True
        self._context.sends.add(self)

    def last_unsent(self) -> Request | None:
        return self._unsent.last

    def owes_replies(self) -> bool:
        return self._pending.first is not None

    def is_idle(self) -> bool:
        return self._pending.first is None and self._unsent.first is None

    def run(self) -> None:
        if self.closed:
            self._fail_all(f"the link to {self.endpoint.label()} is closed")
            return
        transport = self._transport
        if transport is None or self.handshake.replies_left or transport.is_closing():
            return
        if self._unsent.first is not None:
            self._write(transport)
        if self.input_ended:
            if transport.can_write_eof():
                transport.write_eof()
            else:
                self.close("its client left")

    def _write(self, transport: Transport) -> None:
        now = monotonic()
        if not self.owes_replies():
            self.active_at = now
        frames: list[bytes] = []
        request = self._unsent.first
        while request is not None:
            request.sent_at = now
            request.sent_on = self._number
            self._context.upstream_commands += request.more_replies + 1
            frames.append(request.frame)
            request = request.behind
        self._pending.take_over(self._unsent)
        if self.borrowed:  # a command may be long, and is then not copied
            transport.writelines(frames)
        else:
            transport.write(b"".join(frames))

    def check_deadline(self, now: float) -> None:
        """The deadline runs while upstream owes a reply and neither sends nor takes a byte."""
        if self.is_idle():
            return
        if self._transport is not None:
            unwritten = self._transport.get_write_buffer_size()
            if unwritten < self._unwritten_bytes:
                self.active_at = now
            self._unwritten_bytes = unwritten
            if not self.owes_replies() and not self.handshake.replies_left:
                return
        timeout = self._context.timeout
        if now - self.active_at > timeout + (self.allowance if self.owes_replies() else 0.0):
            self.close(f"{self.endpoint.label()} did not answer within {timeout:g} s")

    def close(self, cause: str) -> None:
        if self.closed:
            return
        self.closed = True
        self._connecting.cancel()
        if self._transport is not None:
            self._transport.abort()
        self._reader.drop_frame()
        self._on_close(self)
        listener, self.listener = self.listener, None
        if listener is not None:
            listener.lost(self, cause)
        self._fail_all(cause)

    def refuse(self, error: bytes) -> None:
        """Upstream will not put the link in the state that it is meant for."""
        self.refusal = error
        self.close(error[1:-2].decode(errors="replace"))

    def _fail_all(self, cause: str) -> None:
        unsent, self._unsent = self._unsent, RequestQueue()
        while self.owes_replies():
            request = self._pending.pop()
            request.sender.failed(request, cause, True)
        while unsent.first is not None:
            request = unsent.pop()
            if self.refusal:
                request.sender.answered(request, self.refusal)
            else:
                request.sender.failed(request, cause, False)

    async def _connect(self) -> None:
        try:
            await dial(self.endpoint, self._protocol)
        except (OSError, ValueError) as error:
            self.close(f"cannot connect to {self.endpoint.label()}: {describe(error)}")
        except CancelledError:  # the loop is ending, and has closed the socket without a word
            self.close("Forebay is stopping")
            raise

    def _protocol(self) -> Any:
        return self  # a compiled class cannot inherit from asyncio.Protocol

    def connection_made(self, transport: object) -> None:
        self._transport = cast(Transport, transport)
        if self.closed:
            self._transport.abort()
            return
        if self.endpoint.port:
            keep_alive(self._transport)
        self._transport.write(self.handshake.begin())
        self._context.sends.add(self)

    def renew_login(self, now: float) -> None:
        relogin = self.handshake.relogin(now)
        if relogin is not None:
            self.send(relogin)

    def buffered(self) -> i64:
        return self._reader.buffered()

    def shed_reply(self, cause: str) -> None:
        """Frees the reply that is arriving. On a shared link, only its own request fails."""
        if self.listener is None and self.owes_replies():
            self._reader.drop_frame()
            self._shed_cause = cause
        else:
            self.close(cause)

    def data_received(self, data: bytes) -> None:
        self.active_at = monotonic()
        if not self._has_answered and data.startswith(_TURNED_AWAY):
            self.close(f"{self.endpoint.label()} said: {data[1:200].decode('latin-1').strip()}")
            return
        self._has_answered = True
        self._context.count_intake(len(data))
        self._reader.feed(data)
        replies = self._context.replies
        replies.promise_run()
        try:
            self._read_replies()
        except ProtocolError as error:
            self.close(f"{self.endpoint.label()}: {error}")
        finally:
            replies.run()

    def _read_replies(self) -> None:
        sent_at = 0.0
        sent_together: i64 = 0
        while not self.closed:
            reply = self._reader.next_reply()
            if reply is None:
                break
            if not reply:
                reply = own_error(f"the command ran, but its reply is too long; {self._shed_cause}")
            if self._reader.saw_nested_push:
                if not self.subscribed:
                    raise ProtocolError("a push came inside a reply")
                self._reader.saw_nested_push = False  # its own client sees what it would directly
            if reply[0] == PUSH or ((self.subscribed or self.monitoring) and self._unasked(reply)):
                if self.listener is not None:
                    self.listener.pushed(self, reply)
            elif self.handshake.replies_left:
                self._shake_hands(reply)
            else:
                request = self._pending.first
                if request is None:
                    raise ProtocolError("a reply came that nobody asked for")
                if request.more_replies and request.keeps_as_earlier(reply):
                    continue
                self._pending.pop()
                if request.sent_at != sent_at:
                    self._observe(sent_at, sent_together)
                    sent_at, sent_together = request.sent_at, 0
                sent_together += 1
                request.sender.answered(request, reply)
        self._observe(sent_at, sent_together)

    def _unasked(self, frame: bytes) -> bool:
        if self.monitoring and frame[0] == _STATUS and frame[1:2].isdigit():
            return True
        if not self.subscribed or self.profile.protocol != 2:
            return False
        return frame[0] == ARRAY and not frame.startswith(_PONG_WHILE_SUBSCRIBED)

    def _observe(self, sent_at: float, requests: i64) -> None:
        if requests and not self.allowance:
            self._latency.observe(self.active_at - sent_at, requests)

    def _shake_hands(self, reply: bytes) -> None:
        handshake, transport = self.handshake, self._transport
        handshake.take(reply)
        if handshake.replies_left:
            return
        if not handshake.error:
            self._context.sends.add(self)
        elif transport is not None and handshake.may_try_again():
            transport.write(handshake.begin())
        else:
            self.refuse(handshake.error)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        reason = "closed the connection" if error is None else f"was lost: {describe(error)}"
        self.close(f"{self.endpoint.label()} {reason}")

    def pause_writing(self) -> None:
        pass  # sessions limit what they have in flight

    def resume_writing(self) -> None:
        pass
