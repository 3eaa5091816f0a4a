"""The admin port."""

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from forebay.admin.metrics import Metrics
from forebay.config.addresses import Address
from forebay.server.services import Services


class Admin:
    def __init__(self, services: Services) -> None:
        self.accepting = False
        self._topology = services.reads.local.coherence.topology
        self._registry = CollectorRegistry()
        self._registry.register(Metrics(services))
        ProcessCollector(namespace="forebay", registry=self._registry)
        application = web.Application()
        application.router.add_get("/metrics", self._metrics)
        application.router.add_get("/healthz", self._health)
        application.router.add_get("/readyz", self._readiness)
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

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, request: web.Request) -> web.Response:
        """Upstream's state is told but does not count, or an outage would unready every pod."""
        if not self.accepting:
            return web.Response(status=503, text="not accepting clients\n")
        troubles = [self._topology.trouble, *(node.down for node in self._topology.primaries)]
        lines = ["ready", *(f"upstream: {trouble}" for trouble in troubles if trouble), ""]
        return web.Response(text="\n".join(lines))
