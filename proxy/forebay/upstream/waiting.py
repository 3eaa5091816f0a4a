"""Bounded waits, timers, and tasks whose failures are not lost."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic

log = logging.getLogger(__name__)

_running: set[asyncio.Task[None]] = set()  # the loop itself holds tasks only weakly


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(max(seconds, 0)):
            await event.wait()
    return event.is_set()


def spawn(work: Coroutine[object, object, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def every(seconds: float | Callable[[], float], tick: Callable[[float], None]) -> None:
    """Calls `tick` with the time, for as long as the loop runs."""
    loop = asyncio.get_running_loop()

    def schedule() -> None:
        loop.call_later(seconds() if callable(seconds) else seconds, run)

    def run() -> None:
        schedule()
        tick(monotonic())

    schedule()


def _finished(task: asyncio.Task[None]) -> None:
    _running.discard(task)
    if not task.cancelled() and task.exception() is not None:
        log.error("a background task failed", exc_info=task.exception())
