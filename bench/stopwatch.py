"""`forebay` with a watch on its event loop. SIGUSR1 prints the longest pause since the last one.

A pause is counted in the process's own CPU time, so that its neighbours' load is left out.
"""

import asyncio
import signal
from time import process_time

from forebay import app, cli

_serve = app.serve


async def _serve_watched(*arguments):
    loop, longest = asyncio.get_running_loop(), 0.0

    def look(last):
        nonlocal longest
        now = process_time()
        longest = max(longest, now - last)
        loop.call_later(0.001, look, now)

    def report():
        nonlocal longest
        print(f"longest pause {longest * 1000:.1f} ms", flush=True)
        longest = 0.0

    look(process_time())
    loop.add_signal_handler(signal.SIGUSR1, report)
    await _serve(*arguments)


if __name__ == "__main__":
    app.serve = _serve_watched
    cli.main()
