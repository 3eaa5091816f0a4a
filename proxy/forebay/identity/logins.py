"""Checks a client's password or token, where that is Forebay's job and not upstream's."""

import hmac
from functools import partial

from forebay.config.security import AuthSettings, JwtSettings
from forebay.guards.scopes import EVERYTHING
from forebay.guards.standing import Grant
from forebay.identity.files import FileError, Watched, read_lines


class LoginError(Exception):
    """The message is safe to show to the client, and to log."""


class Logins:
    def __init__(self, auth: AuthSettings, jwt: JwtSettings) -> None:
        self._password = auth.password
        self._file = self._tokens = None
        if auth.password_file:
            load = partial(read_lines, auth.password_file)
            self._file = Watched({"auth.password_file": auth.password_file}, load)
        if jwt.issuer:
            try:
                from forebay.identity.tokens import Tokens
            except ImportError:
                raise FileError('[jwt] needs PyJWT: pip install "forebay[jwt]"') from None
            self._tokens = Tokens(jwt)

    async def check(self, secret: bytes) -> Grant:
        passwords = list(self._file.current()) if self._file else []
        if self._password:
            passwords.append(self._password.get_secret_value().encode())
        if any(hmac.compare_digest(secret, password) for password in passwords):
            return Grant("default", EVERYTHING)
        if self._tokens is None or secret.count(b".") != 2:
            raise LoginError("invalid password")
        verdict = await self._tokens.check(secret)
        if isinstance(verdict, str):
            raise LoginError(verdict)
        return verdict
