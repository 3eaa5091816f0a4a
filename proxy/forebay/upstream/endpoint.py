"""Where a link leads, and the connection state that it is set up with."""

from typing import Final, NamedTuple, final

from mypy_extensions import i64, mypyc_attr

from forebay.identity.tls import UpstreamTls
from forebay.resp.encoding import NIL2, NIL3, command

READ_ONLY: Final = b"READONLY"  # the tag of a link to a replica in a Cluster


class Endpoint(NamedTuple):
    host: str  # or the path of a Unix socket, with port 0
    port: int
    tls: UpstreamTls | None = None

    def label(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Login(NamedTuple):
    user: bytes
    password: bytes

    def frame(self) -> bytes:
        return command(b"AUTH", self.user, self.password)

    def __repr__(self) -> str:
        return f"Login({self.user!r})"


@mypyc_attr(allow_interpreted_subclasses=True)
class Credentials:
    def __init__(self, login: Login) -> None:
        self.login = login
        self.identity = login.frame()  # those with the same one share links and cached entries

    def logins(self) -> list[Login]:
        """For a new link to try in turn."""
        return [self.login]

    def accepted(self, login: Login) -> None:
        pass


@final
class Profile:
    """Clients with equal profiles share links, so replies need no translation."""

    def __init__(
        self, protocol: i64, database: i64, credentials: Credentials | None, tag: bytes = b""
    ) -> None:
        self.protocol = protocol
        self.database = database
        self.credentials = credentials
        self.tag = tag  # profiles that differ only in this have links of their own
        self.nil = NIL2 if protocol == 2 else NIL3
        # Equal for those who see the same data.
        self.scope = b"%d %b" % (database, b"" if credentials is None else credentials.identity)
        self.key = b"%d %b %b" % (protocol, tag, self.scope)

    def setup(self, login: Login | None) -> list[bytes]:
        frames = [] if login is None else [login.frame()]
        if self.database:
            frames.append(command(b"SELECT", self.database))
        if self.tag == READ_ONLY:
            frames.append(command(READ_ONLY))
        if self.protocol != 2:
            frames.append(command(b"HELLO", self.protocol))
        return frames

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
