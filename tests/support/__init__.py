"""Real servers, real sidecars, and the means to watch and disturb them."""

import time


def eventually(condition, seconds=20.0):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.01)
    return value
