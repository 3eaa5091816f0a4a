"""Clients of the sidecars, and writers that bypass them, all recording what they see."""

import random
import re
from itertools import count
from math import inf
from time import monotonic, sleep

from support.history.checker import Read, Register, Write
from support.wire import OK, Wire, decode

BOUND = 0.2
RULES = f"""
timeout = "1s"
[[rule]]
prefix = "bounded:"
max_staleness = "{BOUND}s"
bloom = true
jitter = "0%"
grace = "0s"
rebuild_wait = "5ms"
[[rule]]
prefix = "fenced:"
max_staleness = "0s"
jitter = "0%"
grace = "0s"
rebuild_wait = "5ms"
"""
TAGS = ["{a}", "{b}", "{c}", "{f}"]  # the slots that are moved about; {b} and {f} share a node
_UNANSWERED_DELETE_SECONDS = 3.0


class History:
    def __init__(self):
        self.registers = {
            f"{prefix}:{tag}{kind}": Register(BOUND if prefix == "bounded" else 0.0)
            for prefix in ("plain", "bounded", "fenced")
            for tag in TAGS
            for kind in ("string", "other", "hash")
        }
        self.disorder = []
        self.pairs_read = 0
        self.errors = 0
        self.serials = count()

    def size(self):
        return sum(len(each.reads) + len(each.writes) for each in self.registers.values())

    def violations(self, ttl_slack):
        yield from self.disorder
        for key, register in self.registers.items():
            yield from (f"{key}: {text}" for text in register.violations(ttl_slack))

    def begin_write(self, key, chance):
        """Returns a command, and its record."""
        value, roll, ttl = b"%d" % next(self.serials), chance.random(), inf
        if roll < 0.08:
            words, value = ["DEL", key], None
        elif key.endswith("hash"):
            words = ["HSET", key, "field", value]
        elif roll < 0.2:
            ttl = chance.randrange(5, 100) / 1000
            words = ["SET", key, value, "PX", round(ttl * 1000)]
        else:
            words = ["SET", key, value]
        return words, Write(value, monotonic(), ttl=ttl)

    def end_write(self, key, write, reply):
        register, now = self.registers[key], monotonic()
        if not reply.startswith(b"-"):
            write.end = now
        elif write.value is None:
            register.lossy_times.append((write.start, now + _UNANSWERED_DELETE_SECONDS))
            return
        register.writes.append(write)


class Application:
    """One connection to a sidecar. `acknowledged` is shared by all connections to that one."""

    def __init__(self, history, wire, acknowledged, seed):
        self._history = history
        self._wire = wire
        self._acknowledged = acknowledged
        self._chance = random.Random(seed)

    def step(self):
        if self._chance.random() < 0.2:
            self._read_pair(self._chance.choice(TAGS))
        else:
            self._run_pipeline()

    def _read_pair(self, tag):
        if self._chance.random() < 0.5:
            flag, data = map(decode, self._wire.pipeline(f"GET {tag}flag", f"GET {tag}data"))
            wrong = isinstance(flag, bytes) and isinstance(data, bytes) and int(data) < int(flag)
            seen = f"flag {flag} and then data {data}"
        else:
            both = decode(self._wire.call(f"MGET {tag}left {tag}right"))
            wrong = isinstance(both, list) and all(both) and both[0] != both[1]
            seen = f"half of an MSET: {both}"
        self._history.pairs_read += 1
        if wrong:
            self._history.disorder.append(f"{tag}: {seen}")

    def _run_pipeline(self):
        history, chance = self._history, self._chance
        prefix = chance.choice(["plain", "plain", "bounded", "fenced", ""])
        keys = [key for key in history.registers if key.startswith(prefix)]
        strings = [key for key in keys if not key.endswith("hash")]
        latest, plan = dict(self._acknowledged), []
        for key in chance.choices(keys, k=chance.choice([1, 1, 2, 4, 8])):
            if chance.random() < 0.003:
                words, latest[key] = history.begin_write(key, chance)
                plan.append((words, latest[key]))
                continue
            if key.endswith("hash"):
                forms = [["HGET", key, "field"], ["HMGET", key, "field"], ["HGETALL", key]]
            else:
                forms = [["GET", key]] * 3 + [["MGET", key, *chance.choices(strings, k=2)]]
            words = chance.choice(forms)
            read_keys = words[1:] if words[0] == "MGET" else [key]
            plan.append((words, [(each, latest.get(each)) for each in read_keys]))
        start = monotonic()
        self._wire.send(*(words for words, _ in plan))
        for words, record in plan:
            self._record(words, record, start, self._wire.read())

    def _record(self, words, record, start, reply):
        history, failed = self._history, reply.startswith(b"-")
        history.errors += failed
        if isinstance(record, Write):
            history.end_write(words[1], record, reply)
            if not failed:
                self._acknowledged[words[1]] = record
        elif not failed:
            end, values = monotonic(), decode(reply)
            if words[0] == "HGETALL":
                values = list(values.values() if isinstance(values, dict) else values[1:]) or [None]
            elif not isinstance(values, list):
                values = [values]
            for (key, own_write), value in zip(record, values, strict=True):
                history.registers[key].reads.append(Read(value, start, end, own_write))


class DirectWriter:
    """Follows redirects like any cluster client. `ports` maps announced ports to real ones."""

    def __init__(self, history, ports, seed, tags):
        self._history = history
        self._ports = ports
        self._tags = tags  # the pairs that only this writer writes
        self._chance = random.Random(seed)
        self._wires = {port: Wire(real) for port, real in ports.items()}
        self._routes = {}

    def step(self):
        history, chance = self._history, self._chance
        if chance.random() < 0.2:
            tag, serial = chance.choice(self._tags), next(history.serials)
            if self._call(tag, ["SET", f"{tag}data", serial]) == OK:
                self._call(tag, ["SET", f"{tag}flag", serial])
            self._call(tag, ["MSET", f"{tag}left", serial, f"{tag}right", serial])
        else:
            key = chance.choice(list(history.registers))
            words, write = history.begin_write(key, chance)
            history.end_write(key, write, self._call(re.search("{.}", key)[0], words))
        sleep(0.02)

    def _call(self, tag, words):
        reply = self._wires[self._routes.get(tag, next(iter(self._ports)))].call(words)
        for _ in range(5):
            redirect = re.fullmatch(rb"-(MOVED|ASK) \d+ .*:(\d+)\r\n", reply)
            if not redirect:
                break
            port = int(redirect[2])
            if redirect[1] == b"ASK":
                reply = self._wires[port].pipeline("ASKING", words)[1]
            else:
                self._routes[tag] = port
                reply = self._wires[port].call(words)
        return reply

    def close(self):
        for wire in self._wires.values():
            wire.close()
