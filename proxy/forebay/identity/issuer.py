"""The issuer's published keys. While it cannot be reached, the last ones stay in use."""

import asyncio
import logging
from math import inf
from time import monotonic
from typing import Any

import jwt

log = logging.getLogger(__name__)

FETCH_SECONDS = 5
_FRESH_SECONDS = 300
_PAUSE_SECONDS = 30  # between fetches, once there are keys
_PATIENCE_SECONDS = 1  # for a refresh, when the key is at hand


class IssuerKeys:
    def __init__(self, url: str) -> None:
        self._client = jwt.PyJWKClient(url, cache_jwk_set=False, timeout=FETCH_SECONDS)
        self._keys: dict[str | None, Any] = {}
        self._asked_at = self._fetched_at = -inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, token: bytes) -> Any:
        """Raises PyJWTError."""
        name, now = jwt.get_unverified_header(token).get("kid"), monotonic()
        if name not in self._keys or now - self._fetched_at > _FRESH_SECONDS:
            if self._fetching is None and (not self._keys or now - self._asked_at > _PAUSE_SECONDS):
                self._asked_at, self._fetching = now, asyncio.create_task(self._fetch())
            if self._fetching is not None:
                patience = _PATIENCE_SECONDS if name in self._keys else FETCH_SECONDS
                await asyncio.wait([self._fetching], timeout=patience)
        if name in self._keys:
            return self._keys[name]
        is_unreachable = self._fetched_at < self._asked_at
        raise jwt.PyJWKClientConnectionError if is_unreachable else jwt.InvalidKeyError

    async def _fetch(self) -> None:
        try:
            keys = await asyncio.to_thread(self._client.get_signing_keys)
            self._keys, self._fetched_at = {key.key_id: key.key for key in keys}, monotonic()
        except (jwt.PyJWTError, OSError, ValueError) as error:
            if self._keys:
                log.warning("the issuer's last keys stay in use: %s", type(error).__name__)
        finally:
            self._fetching = None
