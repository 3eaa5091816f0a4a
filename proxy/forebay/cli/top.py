"""`forebay top`: the dashboard in a terminal."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

import typer

from forebay.config.addresses import Address, parse_address


def top(
    admin: Annotated[
        str, typer.Option(metavar="ADDR", envvar="FOREBAY_ADMIN", help="The sidecar's admin port.")
    ] = "127.0.0.1:9380",
    token: Annotated[
        str, typer.Option(envvar="FOREBAY_ADMIN_TOKEN", show_default=False, help="Its admin_token.")
    ] = "",
    once: Annotated[bool, typer.Option("--once", help="Print one screen and exit.")] = False,
) -> None:
    """Watch a running sidecar: where reads are answered, its rules, nodes and keys."""
    try:
        address = parse_address(admin.removeprefix("http://").rstrip("/"))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--admin") from None
    with suppress(KeyboardInterrupt):
        asyncio.run(_watch(address, token, once))


async def _watch(address: Address, token: str, once: bool) -> None:
    # Imported here, since every sidecar would otherwise pay for rich and aiohttp in memory.
    from rich.console import Console
    from rich.live import Live

    from forebay.cli.screen import draw

    console = Console()
    status = await _fetch(address, token)
    if isinstance(status, str):
        typer.echo(f"forebay: {status}. Name a running sidecar's admin port with --admin", err=True)
        raise typer.Exit(1)
    if once or not console.is_terminal:
        console.print(draw(status))
        return
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            fresh = await _fetch(address, token)
            status = status | {"troubles": [fresh]} if isinstance(fresh, str) else fresh
            live.update(draw(status), refresh=True)
            await asyncio.sleep(1)


async def _fetch(address: Address, token: str) -> dict[str, Any] | str:
    """Returns the status, or why there is none."""
    import aiohttp

    everywhere = {"0.0.0.0": "127.0.0.1", "::": "::1"}
    dialled = address._replace(host=everywhere.get(address.host, address.host))
    try:
        async with (
            aiohttp.ClientSession(
                f"http://{'localhost' if address.path else dialled}",
                connector=aiohttp.UnixConnector(address.path) if address.path else None,
                headers={"Authorization": f"Bearer {token}"} if token else None,
                timeout=aiohttp.ClientTimeout(5),
                raise_for_status=True,
            ) as session,
            session.get("/status") as response,
        ):
            status: dict[str, Any] = await response.json()
            return status
    except (aiohttp.ClientError, TimeoutError) as error:
        return f"{dialled} gives no status ({type(error).__name__})"
