"""TLS contexts for both sides. A changed certificate applies to the connections made after it."""

import ssl
from pathlib import Path

from forebay.config.security import TlsSettings, UpstreamTlsSettings
from forebay.identity.files import Watched


class UpstreamTls:
    def __init__(self, settings: UpstreamTlsSettings) -> None:
        def load() -> ssl.SSLContext:
            context = _context(ssl.PROTOCOL_TLS_CLIENT, settings)
            if not settings.verify:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            elif settings.ca_file is None:
                context.load_default_certs()
            return context

        self.server_name = settings.server_name
        self.context = Watched(_files("upstream_tls", settings), load)


def listener_context(settings: TlsSettings) -> ssl.SSLContext:
    def load() -> ssl.SSLContext:
        context = _context(ssl.PROTOCOL_TLS_SERVER, settings)
        context.verify_mode = ssl.CERT_REQUIRED if settings.ca_file else ssl.CERT_NONE
        # A resumed session skips the check against a changed CA. This leaves only TLS 1.2's cache.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        return context

    def choose(connection: ssl.SSLObject, _name: str | None, _context: ssl.SSLContext) -> None:
        connection.context = watched.current()

    watched = Watched(_files("tls", settings), load)
    listening = load()
    listening.sni_callback = choose
    return listening


def _files(section: str, settings: TlsSettings) -> dict[str, Path | None]:
    return {f"{section}.{key}": getattr(settings, key) for key in TlsSettings.model_fields}


def _context(protocol: int, settings: TlsSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    try:
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
        if settings.ca_file:
            context.load_verify_locations(settings.ca_file)
    except ssl.SSLError as error:
        raise ValueError(
            f"{error.reason or 'not usable'}; they must be PEM, and the key must belong to the "
            "certificate and have no passphrase"
        ) from None
    return context
