"""Which link takes a client's commands to each node: the shared one, or one of its own."""

from forebay.upstream.endpoint import Profile
from forebay.upstream.link import Link, Listener
from forebay.upstream.node import MAX_LINKS, Node
from forebay.upstream.request import Request, Sender
from forebay.upstream.topology import Topology


class Route(Sender):
    def __init__(self, topology: Topology, profile: Profile) -> None:
        self.topology = topology
        self.profile = profile
        self.listener: Listener | None = None  # while set, commands go on links of its own
        self.own_links: dict[Node, Link] = {}
        self.own_setup: dict[bytes, bytes] = {}  # state that each of those links is given
        self.allowance = 0.0
        self.subscribing = False  # the command in flight is answered by pushes
        self.last_node = topology.home
        self._epoch = topology.epoch
        self._link: Link | None = None

    def link_to(self, node: Node) -> Link | None:
        """None if the node is down, or has too many links."""
        link = self._link
        if link is not None and node is self.last_node and not link.closed:
            return link
        self.last_node = node
        self._link = None
        if node.down:
            return None
        if self.listener is None:
            self._link = node.shared_link(self.profile)
            return self._link
        has_room = len(node.links) < MAX_LINKS or node in self.own_links
        return self.own_link(node) if has_room else None

    def set_profile(self, profile: Profile) -> None:
        self.profile = profile
        self._link = None

    def end_blocking(self) -> None:
        self.allowance = 0.0
        for link in self.own_links.values():
            link.allowance = 0.0

    def use_own_links(self, listener: Listener) -> None:
        self.listener = listener
        self._epoch = -1  # another link is another route
        self._link = None

    def own_link(self, node: Node) -> Link:
        link = self.own_links.get(node)
        if link is None or link.closed:
            assert self.listener is not None
            link = self.own_links[node] = node.borrow(self.profile, self.listener)
            for frame in self.own_setup.values():
                link.send(Request(frame))
        link.allowance = self.allowance
        link.subscribed = link.subscribed or self.subscribing
        return link

    def use_shared_links(self, clean: bool) -> None:
        self.end_blocking()
        links, self.own_links = self.own_links, {}
        self.listener = self._link = None
        for node, link in links.items():
            node.give_back(link, clean)
