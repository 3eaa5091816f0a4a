"""Continuous load whose every reply shows whether a write ran twice or a reply went astray."""

import threading
import time
from dataclasses import dataclass, field

from support import eventually
from support.wire import bulk, decode

KEYS = [f"k{number}" for number in range(12)]


@dataclass
class Outcome:
    errors: list[bytes] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    served: dict[str, list[float]] = field(default_factory=dict)  # when each key's rounds ended


class Load:
    def __init__(self, sidecar, clients=3, may_lose_writes=False, tls=None):
        self.outcome = Outcome(served={key: [] for key in KEYS})
        self.sent = {}
        self._may_lose_writes = may_lose_writes
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=(sidecar.wire(2 + name % 2, tls), name))
            for name in range(clients)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.go_round()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def go_round(self):
        """Waits until every key has been served a few more times."""
        goal = {key: len(times) + 6 for key, times in self.outcome.served.items()}
        eventually(lambda: all(len(self.outcome.served[key]) >= goal[key] for key in KEYS), 60)

    def _run(self, wire, name):
        deadline = time.monotonic() + 100
        try:
            while not self._stop.is_set() and time.monotonic() < deadline:
                for key in KEYS:
                    self._round(wire, name, key)
                time.sleep(0.002)
        except Exception as error:
            self.outcome.faults.append(repr(error))

    def _round(self, wire, name, key):
        counter, tag = f"{{{key}}}count:{name}", f"{name}:{time.monotonic_ns()}"
        left, right = f"{{{key}}}left:{name}", f"{{{key}}}right:{name}"
        commands = [f"INCR {counter}", f"MSET {left} {tag} {right} {tag}", f"GET {right}"]
        commands += ["MULTI", f"INCR {counter}", "EXEC", f"ECHO {tag}", f"GET {counter}"]
        sent = self.sent[counter] = self.sent.get(counter, 0) + 2
        replies = wire.pipeline(*commands)
        errors = [reply for reply in replies if reply.startswith(b"-")]
        self.outcome.errors += errors
        if replies[6] != bulk(tag) and replies[6] not in errors:
            self.outcome.faults.append(f"{tag} got {replies[6]}")
        if errors:
            return
        first, (second,), last = (
            decode(replies[0]),
            decode(replies[5]),
            int(decode(replies[7]) or 0),
        )
        exact = (first, second, last, replies[2]) == (sent - 1, sent, sent, bulk(tag))
        if max(first, second, last) > sent or not (exact or self._may_lose_writes):
            self.outcome.faults.append(f"{counter} after {sent} increments: {replies}")
        self.outcome.served[key].append(time.monotonic())
