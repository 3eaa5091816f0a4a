"""Addresses to listen on, and the URLs of upstream. Errors never repeat a URL's password."""

import ipaddress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_OPTIONS = ("db", "sentinel_username", "sentinel_password")


class Address(NamedTuple):
    host: str = ""
    port: int = 0
    path: str = ""  # of a Unix socket

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def is_private(self) -> bool:
        try:
            return bool(self.path) or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def parse_address(value: object) -> Address:
    text = str(value).strip()
    if text.startswith("unix:") and (path := text[5:].removeprefix("//")):
        return Address(path=path)
    host, _, port = text.rpartition(":")
    if not host or "@" in host or not port.isdecimal() or int(port) > 65535:
        shown = text.rpartition("@")[2]  # it may be upstream's URL, in the wrong place
        raise ValueError(f'{shown!r} is not an address; write "127.0.0.1:6380" or "unix:/path"')
    return Address(host.strip("[]"), int(port))


@dataclass(frozen=True)
class Upstream:
    seeds: tuple[Address, ...]
    tls: bool = False
    database: int = 0
    service: str = ""  # if set, the seeds are Sentinels
    login: tuple[bytes, bytes] | None = field(default=None, repr=False)
    sentinel_login: tuple[bytes, bytes] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        seeds = ", ".join(map(str, self.seeds))
        return f"{self.service} at the Sentinels {seeds}" if self.service else seeds


def parse_upstream(value: object) -> Upstream:
    """Takes one URL, a list of them, or several with commas between."""
    if isinstance(value, Upstream):
        return value
    urls = [_parse_url(url) for url in _split(value if isinstance(value, list) else [value])]
    if not urls:
        raise ValueError('the list is empty; give a URL such as "redis://cache-0:6379"')
    if len({(url.tls, url.database, url.service, url.login) for url in urls}) > 1:
        raise ValueError("the URLs differ in more than their addresses; make the rest the same")
    first = urls[0]
    seeds = tuple(seed for url in urls for seed in url.seeds)
    return Upstream(
        seeds, first.tls, first.database, first.service, first.login, first.sentinel_login
    )


def _split(values: list[object]) -> list[str]:
    urls: list[str] = []
    for value in values:
        for place, part in enumerate(str(value).split(",")):
            if place and "://" not in part:
                urls[-1] += "," + part  # another host, or a comma in a password
            else:
                urls.append(part)
    return [url.strip() for url in urls]


def _parse_url(text: str) -> Upstream:
    scheme, _, _ = text.partition("://")
    if scheme.lower() not in _SCHEMES:
        starts = ", ".join(f"{scheme}://" for scheme in _SCHEMES)
        raise ValueError(f'a URL starts with one of {starts}, as in "redis://cache-0:6379"')
    try:
        url = urlsplit(text)
        uses_sentinel = url.scheme.endswith("+sentinel")
        hosts = [urlsplit(f"//{host.strip()}") for host in url.netloc.rpartition("@")[2].split(",")]
        default_port = 26379 if uses_sentinel else 6379
        seeds = [Address(host.hostname or "", host.port or default_port) for host in hosts]
    except ValueError:
        raise ValueError(
            "its host or port is malformed; in a password, write / ? # [ ] as %2F %3F %23 %5B %5D"
        ) from None
    options = dict(parse_qsl(url.query))
    if options.keys() - set(_OPTIONS):
        raise ValueError(f"it has an unknown option; the options are {', '.join(_OPTIONS)}")
    steps = [unquote(step) for step in url.path.split("/") if step]
    if url.scheme == "unix":
        seeds, steps = [Address(path=unquote(url.path))], []
    if not all(seed.host or seed.path for seed in seeds):
        raise ValueError("it names no host")
    if uses_sentinel and not steps:
        raise ValueError('it names no service; write "redis+sentinel://host:26379/service"')
    service = steps.pop(0) if uses_sentinel else ""
    database = "/".join(steps) or options.get("db", "0")
    if not database.isdecimal() or len(database) > 9:
        raise ValueError("its database must be a number, as in redis://cache-0:6379/2")
    login = sentinel_login = None
    if url.username or url.password:
        login = unquote_to_bytes(url.username or "default"), unquote_to_bytes(url.password or "")
    if "sentinel_password" in options:
        user = options.get("sentinel_username", "default")
        sentinel_login = user.encode(), options["sentinel_password"].encode()
    tls = url.scheme.startswith("rediss")
    return Upstream(tuple(seeds), tls, int(database), service, login, sentinel_login)
