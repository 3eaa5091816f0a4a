"""Reads the errors that mean "this did not run; try again, perhaps elsewhere"."""

import re
from typing import Final, final

from forebay.commands.slots import SLOT_COUNT
from forebay.resp.encoding import is_own_error
from forebay.upstream.endpoint import Endpoint
from forebay.upstream.request import Request

MOVED: Final = "moved"
ASK: Final = "ask"
TRYAGAIN: Final = "tryagain"
DEMOTED: Final = "demoted"
LINK_LOST: Final = "link_lost"
OVERTOOK: Final = "overtook"  # a read that ran ahead of a redirected command in its slot

_ELSEWHERE: Final = re.compile(rb"-(MOVED|ASK) (\d{1,5}) (\S*):(\d{1,5})\r\n")
_SLOT_SPLIT: Final = b"-TRYAGAIN Multiple keys request during rehashing of slot\r\n"
_READ_ONLY: Final = b"-READONLY You can't write against a read only replica.\r\n"
_OUT_OF_SERVICE: Final = (b"-LOADING ", b"-BUSY ", b"-CLUSTERDOWN ", b"-MASTERDOWN ")
_WOKEN_BY_DEMOTION: Final = b"-UNBLOCKED force unblock from blocking operation, instance state"


@final
class Redirect:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.slot = -1
        self.host = ""
        self.port = 0

    def target(self, origin: Endpoint) -> Endpoint:
        """A node that does not know its own name sends none: it is the one that was dialled."""
        host = origin.host if self.host in ("", "?") else self.host
        return Endpoint(host, self.port, origin.tls)


def is_outage(reply: bytes) -> bool:
    """Whether the error says that upstream is out of service, and nothing about the command."""
    return is_own_error(reply) or reply.startswith(_OUT_OF_SERVICE)


def find_redirect(request: Request, error: bytes) -> Redirect | None:
    """A transaction that was refused shows the reason at one of its commands."""
    if error.startswith(b"-EXECABORT"):
        for reply in request.earlier or []:
            if reply.startswith(b"-"):
                return _read(reply)
    return _read(error)


def _read(error: bytes) -> Redirect | None:
    if error == _SLOT_SPLIT:
        return Redirect(TRYAGAIN)
    if error == _READ_ONLY or error.startswith(_WOKEN_BY_DEMOTION):
        return Redirect(DEMOTED)
    match = _ELSEWHERE.fullmatch(error)
    if match is None or int(match[2]) >= SLOT_COUNT:
        return None
    redirect = Redirect(MOVED if match[1] == b"MOVED" else ASK)
    redirect.slot = int(match[2])
    redirect.host = match[3].decode(errors="replace").strip("[]")
    redirect.port = int(match[4])
    return redirect
