"""Traffic that gives every part of the dashboards something to show."""

import random
import threading
from contextlib import contextmanager
from itertools import count

from support.wire import NIL

CONFIG = """
[[rule]]
prefix = "product:"
[[rule]]
prefix = "user:"
bloom = true
[[rule]]
prefix = "search:"
mode = "observe"
[[rule]]
prefix = "user:session:"
mode = "off"
"""


@contextmanager
def shopping(sidecar, more_hot_keys=()):
    stop, wire = threading.Event(), sidecar.wire()
    wire.pipeline(["SET", "catalog:index", "x" * 900_000], ["SET", "report:sales", "x" * 70_000])
    for key in more_hot_keys:
        wire.call(["SET", key, "x" * 20_000])

    def browse():
        chance, strangers = random.Random(1), count()
        while not stop.wait(0.01):
            keys = [f"product:{int(chance.paretovariate(0.6))}" for _ in range(60)]
            keys += [f"search:{int(chance.paretovariate(0.5))}" for _ in range(6)]
            keys += [f"price:{chance.randrange(3000)}" for _ in range(3)] + [*more_hot_keys] * 9
            keys = list(dict.fromkeys(keys)) + [key for key in keys if key in known]
            extras = [f"GET user:{next(strangers)}" for _ in range(chance.randrange(8, 14))]
            replies = wire.pipeline(*(["GET", key] for key in keys), *extras, "GET user:session:1")
            missed = {key for key, reply in zip(keys, replies, strict=False) if reply == NIL}
            wire.pipeline(*(["SET", key, "x" * 2000, "EX", 20] for key in missed))
            known.update(keys)

    known = set()
    thread = threading.Thread(target=browse)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
