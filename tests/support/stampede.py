"""Unchanged cache-aside code, in many threads, with an origin that counts its queries."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support import eventually

ORIGIN_SECONDS = 0.1


class Crowd:
    def __init__(self, clients, key="p:k"):
        self.clients = clients
        self.key = key
        self.queries = []  # the client behind each
        self.seen = [[] for _ in clients]  # each one's values, with the seconds that they took

    def fetch(self, place):
        client, began = self.clients[place], time.monotonic()
        value = client.get(self.key)
        if value is None:
            self.queries.append(client)
            time.sleep(ORIGIN_SECONDS)
            value = b"new"
            client.set(self.key, value, ex=600)
        self.seen[place].append((value, time.monotonic() - began))
        return value

    def rush(self):
        """All fetch once, at the same moment."""
        barrier = threading.Barrier(len(self.clients))

        def run(place):
            self.clients[place].ping()
            barrier.wait(60)
            return self.fetch(place)

        with ThreadPoolExecutor(len(self.clients)) as pool:
            return list(pool.map(run, range(len(self.clients))))

    @contextmanager
    def browsing(self, pause=0.03):
        """All fetch again and again."""
        stop = threading.Event()

        def run(place):
            while not stop.wait(pause):
                self.fetch(place)

        with ThreadPoolExecutor(len(self.clients)) as pool:
            work = [pool.submit(run, place) for place in range(len(self.clients))]
            try:
                yield
            finally:
                stop.set()
        for each in work:
            each.result()

    def see_an_expiry(self):
        """The key turns hot, is given a short TTL, and is rebuilt."""
        self.clients[0].set(self.key, "old", ex=600)
        with self.browsing():
            eventually(lambda: all(len(seen) >= 10 for seen in self.seen), 60)
            self.clients[0].set(self.key, "old", px=300)
            eventually(lambda: all(seen[-1][0] == b"new" for seen in self.seen), 60)
