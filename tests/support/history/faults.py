"""What goes wrong while a history is recorded. Each fault ends before its method returns,
which is with False if it could not strike."""

import random
from math import inf
from time import monotonic, sleep

from support.history.checker import Write
from support.history.workload import BOUND, TAGS
from support.servers import slot

_SECONDS_BETWEEN_ELECTIONS = 21  # a replica waits four node timeouts before it stands again


class LinkFaults:
    """They strike the sidecars' links alone: all of them, the tracking ones, or any third."""

    def __init__(self, relays, seed):
        self._relays = relays
        self._chance = random.Random(seed)
        self.all = [self.hold_invalidations, self.cut, self.delay, self.blackhole]

    def _links(self, tracking=None, share=1.0):
        found = [passage for relay in self._relays for passage in relay.passages(tracking)]
        return [p for p in found if b"forebay-link" in p.sent and self._chance.random() < share]

    def _some_links(self):
        return self._links(*self._chance.choice([(None, 1.0), (True, 1.0), (None, 0.3)]))

    def hold_invalidations(self):
        links = self._links(tracking=True)
        for link in links:
            link.replies_flow.clear()
        sleep(2.5 * BOUND)
        for link in links:
            link.replies_flow.set()

    def cut(self):
        for link in self._some_links():
            link.cut()

    def delay(self):
        links = self._some_links()
        for link in links:
            link.delay = self._chance.uniform(0.001, 0.05)
        sleep(0.4)
        for link in links:
            link.delay = 0.0

    def blackhole(self):
        for link in self._some_links():
            link.blackholed = True
        sleep(1.2)  # the sidecars' `timeout`


class ServerFaults:
    def __init__(self, upstream, history, seed):
        self._upstream = upstream
        self._registers = history.registers.values()
        self._history = history
        self._elected = {}
        self._chance = random.Random(seed)
        self.all = [self.flush, self.evict, self.expire_lazily]
        if upstream.clustered:
            self.all += [self.reshard, self.fail_over]
            if upstream.can_move_atomically():
                self.all.append(self.reshard_atomically)

    def flush(self):
        start = monotonic()
        for server in self._upstream.primaries():
            server.run("FLUSHALL")
        for register in self._registers:
            register.writes.append(Write(None, start, monotonic()))
        self._history.losses.append((start, monotonic()))

    def evict(self):
        start, server = monotonic(), self._chance.choice(self._upstream.primaries())
        server.run("CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", 1)
        sleep(0.02)
        server.run("CONFIG", "SET", "maxmemory", 0)
        for register in self._registers:
            register.lossy_times.append((start, monotonic()))
        self._history.losses.append((start, monotonic()))

    def expire_lazily(self):
        """Redis then announces an expiry only when somebody reads the key there."""
        self._upstream.on_each("DEBUG", "SET-ACTIVE-EXPIRE", 0)
        sleep(0.4)
        self._upstream.on_each("DEBUG", "SET-ACTIVE-EXPIRE", 1)

    def _choose_move(self):
        tag = self._chance.choice(TAGS)
        source = self._upstream.owner(tag)
        others = [server for server in self._upstream.primaries() if server is not source]
        return slot(tag), source, self._chance.choice(others)

    def reshard(self):
        number, source, target = self._choose_move()
        start = monotonic()
        self._upstream.begin_move(number, target)
        for _ in range(20):
            sleep(0.02)
            if keys := source.run("CLUSTER", "GETKEYSINSLOT", number, 20):
                self._upstream.move_keys([self._chance.choice(keys)], target)
        self._upstream.finish_move(number, target)
        self._history.moving_times.append((start, monotonic()))

    def reshard_atomically(self):
        number, _, target = self._choose_move()
        self._upstream.move_atomically(number, target)

    def fail_over(self):
        primary = self._upstream.owner(self._chance.choice(TAGS))
        replica = self._upstream.replicas[primary]
        if monotonic() - self._elected.get(replica, -inf) < _SECONDS_BETWEEN_ELECTIONS:
            return False
        self._upstream.fail_over(primary)
        self._elected[replica] = monotonic()
        return True
