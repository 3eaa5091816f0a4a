"""Where a link leads, and the connection state that it is set up with."""

from ssl import SSLContext
from typing import NamedTuple, final

from mypy_extensions import i64

from forebay.resp.encoding import NIL2, NIL3, command


class Endpoint(NamedTuple):
    host: str  # or the path of a Unix socket, with port 0
    port: int
    tls: SSLContext | None = None

    def label(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@final
class Credentials:
    def __init__(self, user: bytes, password: bytes) -> None:
        self.user = user
        self.password = password


@final
class Profile:
    """Clients with equal profiles share links, so replies need no translation."""

    def __init__(
        self, protocol: i64, database: i64, credentials: Credentials | None, tag: bytes = b""
    ) -> None:
        self.protocol = protocol
        self.database = database
        self.credentials = credentials
        self.nil = NIL2 if protocol == 2 else NIL3
        self.setup: list[bytes] = []
        if credentials is not None:
            self.setup.append(command(b"AUTH", credentials.user, credentials.password))
        if database:
            self.setup.append(command(b"SELECT", database))
        self.scope = b"".join(self.setup)  # equal for those who see the same data
        if protocol != 2:
            self.setup.append(command(b"HELLO", protocol))
        self.tag = tag  # profiles that differ only in this have links of their own
        self.key = b"".join(self.setup) + tag

    def apart(self) -> "Profile":
        """The same state, on links that no client uses."""
        return self.with_tag(b"apart")

    def with_tag(self, tag: bytes) -> "Profile":
        return Profile(self.protocol, self.database, self.credentials, tag)

    def with_protocol(self, protocol: i64) -> "Profile":
        return Profile(protocol, self.database, self.credentials, self.tag)

    def with_database(self, database: i64) -> "Profile":
        return Profile(self.protocol, database, self.credentials, self.tag)

    def with_credentials(self, credentials: Credentials | None) -> "Profile":
        return Profile(self.protocol, self.database, credentials)
