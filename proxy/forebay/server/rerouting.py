"""What a change of topology means for the clients that have links of their own."""

from forebay.resp.encoding import command
from forebay.server.client import Client
from forebay.upstream.request import Request


def follow_topology(clients: dict[int, Client]) -> None:
    for client in list(clients.values()):
        links = client.lane.own_links
        if client.starved_of_upstream:
            client.starved_of_upstream = False
            client.wake()
        if client.own.covers_all_nodes and not links.keys() >= set(client.topology.primaries):
            client.disconnect("a new primary would not send it messages or invalidations")
        for node, link in links.items():
            if node.retired and link.owes_replies() and link.allowance and link.upstream_id:
                # Its lane takes this error as a redirect, and blocks again on the new primary.
                unblock = command("CLIENT", "UNBLOCK", link.upstream_id, "ERROR")
                node.shared_link(client.topology.own_profile).send(Request(unblock))
