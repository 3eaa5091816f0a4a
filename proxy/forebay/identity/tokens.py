"""Verifies OAuth2 access tokens (JWTs) against the issuer's public keys."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jwt
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from forebay.config.security import JwtSettings
from forebay.guards.scopes import ADMIN, READ, WRITE
from forebay.guards.standing import Grant
from forebay.identity.files import Watched
from forebay.identity.issuer import FETCH_SECONDS, IssuerKeys

# No HMAC: with it, anyone who has the public key could sign.
_ALGORITHMS = [kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")]
_ALGORITHMS.append("EdDSA")
_CLOCK_SKEW_SECONDS = 30  # for a token from the future; expiry is exact
_REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "it is for another audience",
    jwt.InvalidIssuerError: "it is from another issuer",
    jwt.MissingRequiredClaimError: "it lacks exp, iss or aud",
    jwt.PyJWKClientConnectionError: "the issuer's keys cannot be fetched",
    TimeoutError: "the issuer's keys cannot be fetched",
}


class Tokens:
    def __init__(self, settings: JwtSettings) -> None:
        self._settings = settings
        self._worker = ThreadPoolExecutor(1)  # signatures take time
        self._key_file = None
        if settings.key_file:
            load = partial(_read_key, settings.key_file)
            self._key_file = Watched({"jwt.key_file": settings.key_file}, load)
        else:
            self._issuer = IssuerKeys(settings.jwks_url)

    async def check(self, token: bytes) -> Grant | str:
        """Returns what the token grants, or why it is refused."""
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                file, loop = self._key_file, asyncio.get_running_loop()
                key = file.current() if file else await self._issuer.find(token)
                return await loop.run_in_executor(self._worker, self._verify, token, key)
        except (jwt.PyJWTError, OSError, TypeError, ValueError) as error:
            reason = _REASONS.get(type(error), "it is malformed, or not signed by the issuer's key")
            return f"the token is refused: {reason}"

    def _verify(self, token: bytes, key: Any) -> Grant:
        settings = self._settings
        claims = jwt.decode(
            token,
            key,
            _ALGORITHMS,
            {"require": ["exp", "iss", "aud"]},
            audience=settings.audience,
            issuer=settings.issuer,
            leeway=_CLOCK_SKEW_SECONDS,
        )
        lifetime = float(claims["exp"]) - time.time()
        if lifetime <= 0:
            raise jwt.ExpiredSignatureError
        held = claims.get("scope") or claims.get("scp") or []
        names = held.split() if isinstance(held, str) else held
        bits = {READ: settings.read_scope, WRITE: settings.write_scope, ADMIN: settings.admin_scope}
        scopes = sum(bit for bit, name in bits.items() if name in names)
        return Grant(str(claims.get("sub", ""))[:128], scopes, time.monotonic() + lifetime)


def _read_key(path: Path) -> Any:
    text = path.read_text(encoding="utf-8-sig")
    try:
        return load_pem_public_key(text.encode())
    except ValueError:
        raise ValueError("it must hold a PEM block that begins with BEGIN PUBLIC KEY") from None
