"""A command on its way, and the two parties that hear of its reply."""

from asyncio import Event, Future, get_running_loop
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from forebay.commands.slots import NO_SLOT
from forebay.resp.encoding import own_error
from forebay.upstream.batch import Job

PINNED: Final = -3  # in place of a slot: meant for one node, so never redirected


class Recipient(Job):
    """Whoever passes finished replies on: a client."""

    def __init__(self) -> None:
        super().__init__()
        self.left = False  # it will send nothing more
        self.loads_awaited: i64 = 0
        # Both since it was last owed nothing.
        self.won_lease = False
        self.is_awaited = False  # another connection waits for one of its leases

    def wake(self) -> None:
        """One of its requests has its reply."""


class Sender:
    """Whoever put a request on a link. This one takes every outcome as final."""

    def answered(self, request: "Request", reply: bytes) -> None:
        request.settle(reply)

    def failed(self, request: "Request", cause: str, was_sent: bool) -> None:
        request.fail(cause)


NOBODY: Final = Recipient()
DIRECT: Final = Sender()


# Those of the hot path are hidden from the collector. Every queue lets go of them when it is done.
@mypyc_attr(acyclic=True)
class Request:
    def __init__(self, frame: bytes) -> None:
        self.frame = frame
        self.slot: i64 = NO_SLOT
        self.writes = False
        self.repeatable = False  # running it twice does no harm
        self.runs_script = False
        self.patient = True  # it waits out a slot's migration rather than take TRYAGAIN
        self.detoured = False  # it ran later than commands that were sent behind it
        self.more_replies: i64 = 0  # the frame holds this many commands before its last
        self.earlier: list[bytes] | None = None  # their replies
        self.sent_at = 0.0
        self.sent_on: i64 = 0  # the number of its link
        self.number: i64 = 0  # its place among all that its lane has sent
        self.sender = DIRECT
        self.recipient = NOBODY
        self.reply: bytes | None = None
        self.next: Request | None = None  # in the recipient's queue
        self.behind: Request | None = None  # in the link's

    def settle(self, reply: bytes) -> None:
        """Upstream's last word. Subclasses act on it here."""
        self.finish(reply)

    def keeps_as_earlier(self, reply: bytes) -> bool:
        """False for the reply to the frame's last command."""
        earlier = self.earlier
        if earlier is None:
            earlier = self.earlier = []
        if len(earlier) == self.more_replies:
            return False
        earlier.append(reply)
        return True

    def has_arrived(self) -> bool:
        """Whether upstream has answered, even if the reply is still held back."""
        return self.reply is not None

    def fail(self, cause: str) -> None:
        """Upstream could not be reached."""
        self.settle(own_error(cause))

    def finish(self, reply: bytes) -> None:
        self.reply = reply
        self.recipient.wake()


@final
class Call(Request):
    """A request that a coroutine awaits, off the hot path."""

    def __init__(self, frame: bytes) -> None:
        super().__init__(frame)
        self.result: Future[bytes] = get_running_loop().create_future()
        self.failure = ""

    def fail(self, cause: str) -> None:
        self.failure = cause
        super().fail(cause)

    def settle(self, reply: bytes) -> None:
        if not self.result.done():
            self.result.set_result(reply)


@final
class Callback(Request):
    """A request whose reply goes to a function."""

    def __init__(self, frame: bytes, on_reply: Callable[[bytes], None]) -> None:
        super().__init__(frame)
        self._on_reply = on_reply

    def settle(self, reply: bytes) -> None:
        self._on_reply(reply)


@final
class Awaiter(Recipient):
    """A recipient for a coroutine to wait on."""

    def __init__(self) -> None:
        super().__init__()
        self.woken = Event()

    def wake(self) -> None:
        self.woken.set()
