"""An origin that answers GETs."""

import zlib
from urllib.parse import quote

import aiohttp
from yarl import URL

from forebay.config.origin import LoaderSettings
from forebay.origin.sources import MAX_VALUE_BYTES, TOO_LONG, OriginError, UnusableAnswerError

_GZIP_OR_ZLIB = zlib.MAX_WBITS + 32


class HttpSource:
    def __init__(self, settings: LoaderSettings) -> None:
        self._url = settings.url
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._session: aiohttp.ClientSession | None = None

    async def fetch(self, identifier: bytes) -> bytes | None:
        if identifier in (b"", b".", b".."):  # no escaping keeps these from meaning another path
            return None
        self._session = self._session or self._open_session()
        url = URL(self._url.replace("{id}", quote(identifier, safe="")), encoded=True)
        try:
            try:
                return await _get(self._session, url)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                # aiohttp has tried again, but on another kept connection that may be as dead.
                async with self._open_session() as fresh:
                    return await _get(fresh, url)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise OriginError(type(error).__name__) from None

    def _open_session(self) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            headers={"Accept-Encoding": "gzip"},
            auto_decompress=False,  # it would take a stream that was cut short for a whole one
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        session.headers.update(self._headers)
        return session

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()


async def _get(session: aiohttp.ClientSession, url: URL) -> bytes | None:
    async with session.get(url, allow_redirects=False) as response:
        if response.status in (404, 410):
            return None
        if response.status != 200:
            kind = UnusableAnswerError if response.status in (400, 414, 422) else OriginError
            raise kind(f"HTTP status {response.status}")
        body = bytearray()
        async for piece in response.content.iter_any():
            body += piece
            if len(body) > MAX_VALUE_BYTES:
                raise UnusableAnswerError(TOO_LONG)
        is_plain = response.headers.get("Content-Encoding", "identity").lower() == "identity"
        return bytes(body) if is_plain else _decompress(body)


def _decompress(body: bytearray) -> bytes:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        value = stream.decompress(body, MAX_VALUE_BYTES + 1)
    except zlib.error:
        raise OriginError("the body is not gzip") from None
    if len(value) > MAX_VALUE_BYTES:
        raise UnusableAnswerError(TOO_LONG)
    if not stream.eof or stream.unused_data:
        raise OriginError("the body is not one whole gzip stream")
    return value
