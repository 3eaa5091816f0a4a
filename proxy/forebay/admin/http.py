"""The admin port. It changes nothing."""

import hmac
import json
from contextlib import suppress
from http import HTTPStatus
from importlib.resources import files
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from pydantic import SecretStr

from forebay.admin.metrics import Metrics
from forebay.admin.status import Status
from forebay.admin.web import Page, Query
from forebay.config.addresses import Address
from forebay.server.memory import Buffers
from forebay.server.services import Services
from forebay.upstream.waiting import every

_DASHBOARD = {
    b"/": ("dashboard.html", "text/html; charset=utf-8"),
    b"/dashboard.css": ("dashboard.css", "text/css; charset=utf-8"),
    b"/dashboard.js": ("dashboard.js", "text/javascript; charset=utf-8"),
}
_POLICY = (("Content-Security-Policy", "default-src 'self'; img-src data:"),)


class Admin:
    def __init__(self, services: Services, buffers: Buffers, token: SecretStr | None) -> None:
        self._token = token
        self._status = Status(services)
        every(1.0, self._status.tick)
        self.accepting = False
        self._topology = services.reads.local.coherence.topology
        self._registry = CollectorRegistry()
        self._registry.register(Metrics(services, buffers))
        ProcessCollector(namespace="forebay", registry=self._registry)

    def respond(self, query: Query) -> Page:
        match query.path:
            case b"/metrics":
                return metrics_page(self._registry, query)
            case b"/healthz":
                return Page(b"ok\n")
            case b"/readyz":
                return self._readiness()
            case b"/status":
                report = json.dumps(self._status.report(self._may_see_names(query))).encode()
                return Page(report, "application/json", headers=(("Cache-Control", "no-store"),))
            case path if path in _DASHBOARD:
                name, kind = _DASHBOARD[path]
                return Page(
                    files("forebay.admin").joinpath(name).read_bytes(), kind, headers=_POLICY
                )
        return Page(b"not found\n", status=HTTPStatus.NOT_FOUND)

    def _may_see_names(self, query: Query) -> bool:
        if self._token is not None:
            given = query.headers.get(b"authorization", b"")
            return hmac.compare_digest(given, b"Bearer " + self._token.get_secret_value().encode())
        if query.dialled is None:
            return True
        # A service mesh connects from loopback, so it is the address dialled that counts. And a
        # web page can point a name of its own at loopback, so the name counts too.
        with suppress(ValueError):
            named = urlsplit("//" + query.headers.get(b"host", b"").decode()).hostname
            return all(Address(host).is_private() for host in (query.dialled, named or ""))
        return False

    def _readiness(self) -> Page:
        """Upstream's state is told but does not count, or an outage would unready every pod."""
        if not self.accepting:
            return Page(b"not accepting clients\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
        troubles = [self._topology.trouble, *(node.down for node in self._topology.primaries)]
        lines = ["ready", *(f"upstream: {trouble}" for trouble in troubles if trouble), ""]
        return Page("\n".join(lines).encode())


def metrics_page(registry: CollectorRegistry, query: Query) -> Page:
    encode, content_type = choose_encoder(query.headers.get(b"accept", b"").decode("latin-1"))
    return Page(encode(registry), content_type)
