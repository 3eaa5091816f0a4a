"""Notices when upstream begins or ceases to ask for a password.

Redis leaves open connections logged in. Links are shared, so they would let new clients in too.
"""

import asyncio
import logging

from forebay.resp.encoding import OK, command
from forebay.upstream.endpoint import Profile
from forebay.upstream.node import NAME_LINK
from forebay.upstream.request import Call
from forebay.upstream.topology import Topology

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
_PLAIN = Profile(2, 0, None)


async def watch_open_access(topology: Topology) -> None:
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        if not topology.known or topology.home.down:
            continue
        call = Call(command("RESET") + NAME_LINK)  # which makes the link as good as new
        call.more_replies = 1
        topology.home.shared_link(_PLAIN).send(call)
        reply = await call.result
        if reply == OK:
            topology.note_open_access()
        elif reply.startswith(b"-NOAUTH"):
            _lock_out(topology)


def _lock_out(topology: Topology) -> None:
    if not topology.needs_password:
        log.info("upstream asks for a password")
        topology.needs_password = True
        topology.reconsider()
        for node in topology.nodes.values():
            for link in [link for link in node.links if link.profile.credentials is None]:
                link.close("upstream now asks for a password")
