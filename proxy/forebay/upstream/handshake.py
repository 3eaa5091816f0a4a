"""Puts a link in its profile's state before anything else is sent, and keeps its login current."""

from typing import Final, final

from mypy_extensions import i64

from forebay.resp.replies import is_error, without_arguments
from forebay.upstream.endpoint import Login, Profile
from forebay.upstream.request import Request

_RELOGIN_SECONDS: Final = 0.5


@final
class Handshake:
    def __init__(self, profile: Profile) -> None:
        self.replies_left: i64 = 1  # until it has begun
        self.error = b""
        self.login: Login | None = None
        self._profile = profile
        self._logins = [] if profile.credentials is None else profile.credentials.logins()
        self._next_login_at = 0.0

    def begin(self) -> bytes:
        """Returns what to send, with the next login that is worth a try."""
        self.login = self._logins.pop(0) if self._logins else None
        frames = self._profile.setup(self.login)
        self.replies_left = len(frames)
        self.error = b""
        return b"".join(frames)

    def take(self, reply: bytes) -> None:
        if is_error(reply) and not self.error:
            self.error = without_arguments(reply)  # a server without AUTH repeats the password
        self.replies_left -= 1
        credentials = self._profile.credentials
        if not (self.replies_left or self.error or credentials is None or self.login is None):
            credentials.accepted(self.login)

    def may_try_again(self) -> bool:
        return self.error.startswith(b"-WRONGPASS") and bool(self._logins)

    def relogin(self, now: float) -> Request | None:
        """What follows the credentials to another user, if they have moved on."""
        credentials, login = self._profile.credentials, self.login
        if credentials is None or login is None or self.replies_left:
            return None
        if login.user == credentials.login.user or now < self._next_login_at:
            return None
        self._next_login_at = now + _RELOGIN_SECONDS
        return _Relogin(self, credentials.login)


@final
class _Relogin(Request):
    def __init__(self, handshake: Handshake, login: Login) -> None:
        super().__init__(login.frame())
        self._handshake = handshake
        self._login = login

    def settle(self, reply: bytes) -> None:
        if not is_error(reply):  # else it stays who it was
            self._handshake.login = self._login
