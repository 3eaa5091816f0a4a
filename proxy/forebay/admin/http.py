"""The admin port. It changes nothing."""

import hmac
from importlib.resources import files

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from pydantic import SecretStr

from forebay.admin.metrics import Metrics
from forebay.admin.status import Status
from forebay.config.addresses import Address
from forebay.server.memory import Buffers
from forebay.server.services import Services
from forebay.upstream.waiting import every

_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:"}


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
        application = web.Application()
        application.router.add_get("/metrics", self._metrics)
        application.router.add_get("/healthz", self._health)
        application.router.add_get("/readyz", self._readiness)
        application.router.add_get("/status", self._report)
        application.router.add_get("/", self._dashboard)
        application.router.add_get("/dashboard.{kind:css|js}", self._dashboard)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)

    async def start(self, address: Address) -> Address:
        await self._runner.setup()
        if address.path:
            await web.UnixSite(self._runner, address.path).start()
            return address
        await web.TCPSite(self._runner, address.host, address.port).start()
        return address._replace(port=self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": content_type})

    async def _dashboard(self, request: web.Request) -> web.Response:
        kind = request.match_info.get("kind", "html")
        page = files("forebay.admin").joinpath(f"dashboard.{kind}").read_text(encoding="utf-8")
        return web.Response(text=page, content_type=_CONTENT_TYPES[kind], headers=_PAGE_HEADERS)

    async def _report(self, request: web.Request) -> web.Response:
        report = self._status.report(self._may_see_names(request))
        return web.json_response(report, headers={"Cache-Control": "no-store"})

    def _may_see_names(self, request: web.Request) -> bool:
        if self._token is not None:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            return hmac.compare_digest(given, b"Bearer " + self._token.get_secret_value().encode())
        # A service mesh connects from loopback, so it is the address dialled that counts. And a
        # web page can point a name of its own at loopback, so the name counts too.
        dialled = request.get_extra_info("sockname")
        hosts = [dialled[0], request.url.host or ""] if isinstance(dialled, tuple) else []
        return all(Address(host).is_private() for host in hosts)

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, request: web.Request) -> web.Response:
        """Upstream's state is told but does not count, or an outage would unready every pod."""
        if not self.accepting:
            return web.Response(status=503, text="not accepting clients\n")
        troubles = [self._topology.trouble, *(node.down for node in self._topology.primaries)]
        lines = ["ready", *(f"upstream: {trouble}" for trouble in troubles if trouble), ""]
        return web.Response(text="\n".join(lines))
