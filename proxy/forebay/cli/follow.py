"""`forebay follow`."""

import asyncio
import logging
import signal
from functools import partial
from time import monotonic
from typing import Annotated

import typer
import uvloop
from prometheus_client import CollectorRegistry, Gauge

from forebay.admin.http import metrics_page
from forebay.admin.web import serve_pages
from forebay.cli.logs import start_logging
from forebay.cli.options import ConfigOption, UpstreamOption, given
from forebay.config.loading import ConfigError, load_settings
from forebay.config.settings import Settings
from forebay.identity.files import FileError
from forebay.origin.sources import dsn_of
from forebay.upstream.connecting import connect
from forebay.upstream.waiting import spawn

log = logging.getLogger("forebay.start")


def follow(
    config: ConfigOption = None,
    upstream: UpstreamOption = None,
    admin: Annotated[str | None, typer.Option(metavar="ADDR", help="For /metrics.")] = None,
) -> None:
    """Delete the keys of the rows that change in MySQL or MariaDB. Run two: one is elected."""
    start_logging()
    try:
        settings = load_settings(config, given(upstream=upstream, admin=admin))
        dsn = dsn_of("follow", settings.follow.dsn, settings.follow.dsn_file)
        if not (
            settings.upstream and dsn.startswith(("mysql", "mariadb")) and settings.follow.table
        ):
            raise ConfigError(
                "following needs `upstream`, a mysql:// `follow.dsn`, and a [[follow.table]]"
            )
        uvloop.run(_follow(settings, dsn))
    except (ConfigError, FileError, OSError) as error:
        log.error("forebay: %s", error)
        raise typer.Exit(1 if isinstance(error, OSError) else 2) from None


async def _follow(settings: Settings, dsn: str) -> None:
    try:
        from forebay.origin.follower import Follower
    except ImportError as error:
        raise FileError(f'following needs {error.name}: pip install "forebay[mysql]"') from None
    assert settings.upstream is not None
    follower, registry = (
        Follower(connect(settings, settings.upstream), settings, dsn),
        CollectorRegistry(),
    )
    for name, meaning, read in (
        ("leader", "1 in the elected follower", lambda: follower.is_leader),
        ("lag_seconds", "Since it was last caught up", lambda: monotonic() - follower.caught_up_at),
        ("deleted_keys", "Keys deleted since the start", lambda: follower.counts["keys"]),
        ("sweeps", "Invalidations of all mapped keys", lambda: follower.counts["sweeps"]),
        ("errors", "Times that following failed", lambda: follower.counts["errors"]),
    ):
        Gauge(f"forebay_follow_{name}", meaning, registry=registry).set_function(read)

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(stop_signal, stopping.set)
    _, bound = await serve_pages(settings.admin, partial(metrics_page, registry))
    log.info("admin      http://%s  /metrics", bound)
    following = spawn(follower.run())
    following.add_done_callback(lambda _: stopping.set())
    await stopping.wait()
    has_failed = not following.cancel()
    await follower.resign()
    if has_failed:
        raise typer.Exit(1)
