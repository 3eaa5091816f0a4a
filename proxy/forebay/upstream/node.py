"""One upstream server, and the links to it."""

from collections.abc import Callable
from time import monotonic
from typing import Final, final

from mypy_extensions import i64

from forebay.resp.encoding import command
from forebay.resp.replies import first_error, is_error
from forebay.upstream.context import Context, Latency
from forebay.upstream.endpoint import Endpoint, Profile
from forebay.upstream.link import Link, Listener
from forebay.upstream.request import Request

LINK_NAME: Final = b"forebay-link"
MAX_LINKS: Final = 10_000  # Redis's default maxclients
MAX_SPARE_LINKS: Final = 256
MAX_IDLE_SHARED_LINKS: Final = 256
IDLE_SECONDS: Final = 60.0
_OVERDUE_SECONDS: Final = 0.25

NAME_LINK: Final = command(b"CLIENT", b"SETNAME", LINK_NAME)


@final
class Node:
    def __init__(self, context: Context, endpoint: Endpoint) -> None:
        self.context = context
        self.endpoint = endpoint
        self.label = endpoint.label()
        self.latency = Latency()
        self.links: set[Link] = set()
        self.down = ""  # the circuit breaker: while there is a cause here, requests fail at once
        self.retired = False
        self.role = b""  # as last seen, which is before any client's command is answered
        # Rises with each change that Redis does not announce: role, slots, swapped databases.
        self.era: i64 = 0
        # When the last probe was sent that found no such change and no slot on the move.
        self.settled_at = float("-inf")
        self.closely_watched_until = 0.0
        self.probing_since = float("inf")  # while a probe is unanswered
        self.blind_write_at = float("-inf")  # when it last answered a write with unknown keys
        self.on_trouble: Callable[[], None] | None = None
        # Called when a new link leads to another server than the older ones.
        self.on_replaced: Callable[[Node], None] | None = None
        self.run_id = b""
        self._shared: dict[bytes, Link] = {}
        self._spare: dict[bytes, list[Link]] = {}

    def shared_link(self, profile: Profile) -> Link:
        link = self._shared.get(profile.key)
        if link is None:
            if len(self._shared) >= MAX_IDLE_SHARED_LINKS:
                self._close_stalest()
            link = self._shared[profile.key] = self.open_link(profile, None)
        return link

    def _close_stalest(self) -> None:
        idle = [link for link in self._shared.values() if link.is_idle()]
        if idle:
            min(idle, key=lambda link: link.active_at).close("it is not needed")

    def open_link(self, profile: Profile, listener: Listener | None) -> Link:
        link = Link(self.context, self.endpoint, profile, self.latency, self._forget)
        link.listener = listener
        link.send(Request(NAME_LINK))
        if self.on_replaced is not None:
            link.send(_Recognize(self))
        self.links.add(link)
        return link

    def borrow(self, profile: Profile, listener: Listener) -> Link:
        spare = self._spare.get(profile.key)
        if spare:
            link = spare.pop()
            link.listener = listener
            link.renew_login(monotonic())
        else:
            link = self.open_link(profile, listener)
            link.send(_Identify(link))
        link.borrowed = True
        return link

    def give_back(self, link: Link, clean: bool) -> None:
        """Without `clean`, the link may hold some client's state, and is reset first."""
        link.listener = None
        if link.closed:
            return
        if not link.is_idle() or link.monitoring or link.input_ended:
            link.close("its client left")
        elif clean:
            link.borrowed = False
            spare = self._spare.setdefault(link.profile.key, [])
            spare.append(link)
            if len(spare) > MAX_SPARE_LINKS:
                link.close("it is not needed")
        else:
            link.send(_Reset(self, link))

    def is_replica(self) -> bool:
        return self.role == b"slave"

    def is_in_use(self) -> bool:
        return bool(self._shared) or any(link.listener is not None for link in self.links)

    def is_silent(self, now: float) -> bool:
        return bool(self.down) or now - self.probing_since > _OVERDUE_SECONDS

    def probe_soon(self) -> None:
        if self.on_trouble is not None:
            self.on_trouble()

    def watch_closely(self, now: float) -> None:
        """For a second, it is probed as often as the tightest bound needs."""
        if now >= self.closely_watched_until:
            self.probe_soon()
        self.closely_watched_until = now + 1.0

    def trip(self, cause: str) -> None:
        self.down = cause
        self.settled_at = float("-inf")
        self.close_links(cause)

    def close_links(self, cause: str) -> None:
        for link in list(self.links):
            link.close(cause)

    def unsettle(self) -> None:
        self.era += 1
        self.settled_at = float("-inf")

    def tick(self, now: float) -> None:
        for link in list(self.links):
            link.check_deadline(now)
            unused = self.retired or (link.listener is None and now - link.active_at > IDLE_SECONDS)
            if unused and link.is_idle():
                link.close(f"{self.label} is no longer in use")
            elif link.subscribed and link.is_idle() and now - link.active_at > self.context.timeout:
                link.send(Request(command(b"PING")))  # silence alone could mean a dead link

    def _forget(self, link: Link) -> None:
        self.links.discard(link)
        key = link.profile.key
        if self._shared.get(key) is link:
            del self._shared[key]
        spare = self._spare.get(key)
        if spare is not None:
            if link in spare:
                spare.remove(link)
            if not spare:
                del self._spare[key]
        if not link.is_idle() and not link.refusal:
            self.probe_soon()


def info_field(info: bytes, name: bytes) -> bytes:
    return info.partition(b"\n%b:" % name)[2].partition(b"\r")[0]


@final
class _Recognize(Request):
    def __init__(self, node: Node) -> None:
        super().__init__(command(b"INFO", b"server", b"replication"))
        self.node = node

    def settle(self, reply: bytes) -> None:
        node = self.node
        node.role = node.role or info_field(reply, b"role")  # a change is the monitor's to act on
        known, node.run_id = node.run_id, info_field(reply, b"run_id") or node.run_id
        if known and known != node.run_id and node.on_replaced is not None:
            node.on_replaced(node)


@final
class _Identify(Request):
    def __init__(self, link: Link) -> None:
        super().__init__(command(b"CLIENT", b"ID"))
        self.link = link

    def settle(self, reply: bytes) -> None:
        if not is_error(reply):
            self.link.upstream_id = int(reply[1:])


@final
class _Reset(Request):
    def __init__(self, node: Node, link: Link) -> None:
        credentials = link.profile.credentials
        link.handshake.login = None if credentials is None else credentials.login
        setup = link.profile.setup(link.handshake.login)
        super().__init__(b"".join([command(b"RESET"), *setup, NAME_LINK]))
        self.more_replies = len(setup) + 1
        self.node = node
        self.link = link

    def settle(self, reply: bytes) -> None:
        earlier = self.earlier
        if earlier is None or first_error(earlier) is not None:
            self.link.close("it could not be reset")
        else:
            self.link.subscribed = False
            self.node.give_back(self.link, True)
