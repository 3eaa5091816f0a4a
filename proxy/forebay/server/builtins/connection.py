"""RESET, QUIT, a subscriber's PING, and what a client may be called."""

import re

from forebay.resp.encoding import OK, array, bulk
from forebay.server.client import Client

BAD_NAME = b"-ERR Client names cannot contain spaces, newlines or special characters.\r\n"


def is_valid_name(name: bytes) -> bool:
    return re.fullmatch(rb"[!-~]*", name) is not None


async def reset(client: Client, words: list[bytes]) -> bytes:
    client.own.release()
    client.own.take_pushes()
    client.own.watch_failed = False
    client.set_profile(client.topology.profile)
    client.standing.grant = None
    client.name = b""
    client.redirects_to = 0
    client.replies_off = client.muted = False
    return b"+RESET\r\n"


async def quit_(client: Client, words: list[bytes]) -> bytes:
    client.closing = True
    return OK


async def ping_while_subscribed(client: Client, words: list[bytes]) -> bytes:
    if len(words) > 2:
        return b"-ERR wrong number of arguments for 'ping' command\r\n"
    return array([bulk(b"pong"), bulk(b"".join(words[1:]))])


HANDLERS = {b"reset": reset, b"quit": quit_, b"ping": ping_while_subscribed}
