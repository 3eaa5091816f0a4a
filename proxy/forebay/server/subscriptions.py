"""A client's subscriptions. On a Cluster they lie on several links, and look as if on one."""

from typing import Final, final

from forebay.resp.encoding import array, integer
from forebay.resp.replies import elements
from forebay.upstream.link import Link

CHANNEL: Final = b""
PATTERN: Final = b"p"
SHARD: Final = b"s"
# Each node publishes these for its own keys, and to its own subscribers only.
NODE_LOCAL_PREFIXES: Final = (b"__keyspace@", b"__keyevent@", b"__redis__:")

_MESSAGE_TYPES: Final = (b"$7\r\nmessage\r\n", b"$8\r\npmessage\r\n", b"$8\r\nsmessage\r\n")
_ACKNOWLEDGEMENT_END: Final = b"subscribe\r\n"


def payload(element: bytes) -> bytes:
    return element[element.index(b"\n") + 1 : -2]


@final
class Subscriptions:
    def __init__(self) -> None:
        # By kind and then by name, the links that are subscribed.
        self.links: dict[bytes, dict[bytes, list[Link]]] = {CHANNEL: {}, PATTERN: {}, SHARD: {}}
        self.main: Link | None = None  # where messages that reach every node are taken from
        self.counts: dict[Link, int] = {}
        self.awaited = 0  # acknowledgements
        self.awaited_verb = b""
        self.evicted = False  # upstream ended a subscription unasked

    def any(self) -> bool:
        return bool(self.links[CHANNEL] or self.links[PATTERN] or self.links[SHARD])

    def count(self, kind: bytes) -> int:
        if kind == SHARD:
            return len(self.links[SHARD])
        return len(self.links[CHANNEL]) + len(self.links[PATTERN])

    def translate(self, link: Link, frame: bytes) -> bytes:
        """What the client is to see of a frame that came unasked."""
        head = frame[4:20]
        if head.startswith(_MESSAGE_TYPES):
            if link is self.main or head.startswith(_MESSAGE_TYPES[2]):
                return frame
            return frame if payload(elements(frame)[-2]).startswith(NODE_LOCAL_PREFIXES) else b""
        if _ACKNOWLEDGEMENT_END not in frame[:26]:
            return frame
        return self._acknowledge(link, frame)

    def _acknowledge(self, link: Link, frame: bytes) -> bytes:
        action, name, _ = elements(frame)
        verb = payload(action)
        kind = verb.removesuffix(b"subscribe").removesuffix(b"un")
        names, key = self.links[kind], payload(name)
        holders = names.setdefault(key, [])
        if verb.endswith(b"unsubscribe"):
            if link in holders:
                holders.remove(link)
                self.counts[link] -= 1
        elif link not in holders:
            holders.append(link)
            self.counts[link] = self.counts.get(link, 0) + 1
        if not holders:
            del names[key]
        if self.awaited == 0 or verb != self.awaited_verb:
            self.evicted = True
        else:
            self.awaited -= 1
            if self.awaited == 0:
                link.subscribed = self.counts.get(link, 0) > 0
                link.conclude_oldest()
        if kind != SHARD and link is not self.main:
            return b""
        return array([action, name, integer(self.count(kind))], frame[:1])
