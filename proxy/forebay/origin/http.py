"""An origin that answers GETs."""

from urllib.parse import quote

import aiohttp
from yarl import URL

from forebay.config.origin import LoaderSettings
from forebay.origin.sources import MAX_VALUE_BYTES, OriginError, UnusableAnswerError


class HttpSource:
    def __init__(self, settings: LoaderSettings) -> None:
        self._url = settings.url
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._session: aiohttp.ClientSession | None = None

    async def fetch(self, identifier: bytes) -> bytes | None:
        if identifier in (b"", b".", b".."):  # no escaping keeps these from meaning another path
            return None
        if self._session is None:
            self._session = aiohttp.ClientSession(
                headers=self._headers,
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        url = URL(self._url.replace("{id}", quote(identifier, safe="")), encoded=True)
        try:
            async with self._session.get(url, allow_redirects=False) as response:
                if response.status in (404, 410):
                    return None
                if response.status != 200:
                    is_about_id = response.status in (400, 414, 422)
                    raise (UnusableAnswerError if is_about_id else OriginError)(
                        f"HTTP status {response.status}"
                    )
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > MAX_VALUE_BYTES:
                        raise UnusableAnswerError(f"the value is over {MAX_VALUE_BYTES >> 20} MiB")
                return bytes(body)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise OriginError(type(error).__name__) from None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
