"""Clients of the sidecars, and writers that bypass them, all recording what they see."""

import random
import re
from itertools import count
from math import inf
from time import monotonic, sleep

from support.history.checker import Read, Register, Write
from support.wire import NIL, OK, Wire, decode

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
_BUSY = [f"bounded:{tag}busy" for tag in TAGS[:2]]  # written often enough to be on a streak
_UNANSWERED_DELETE_SECONDS = 3.0
_EXPECTED_ERRORS = (b"-ERR forebay: ", b"-OOM ", b"-CLUSTERDOWN ")
_SET_AND_NIL = ([OK, NIL], [OK, b"_\r\n"])


class History:
    def __init__(self):
        self.registers = {
            f"{prefix}:{tag}{kind}": Register(BOUND if prefix == "bounded" else 0.0)
            for prefix in ("plain", "bounded", "fenced")
            for tag in TAGS
            for kind in ("string", "other", "hash")
        }
        self.registers |= {key: Register(BOUND) for key in _BUSY}
        self.disorder = []
        self.losses = []  # from and until when any key may have been flushed or evicted
        self.moving_times = []
        self.pair_deletes = {tag: [] for tag in TAGS}
        self.pair_began = {}  # for each value of a pair, when its first write was sent
        self._missing = []
        self.pairs_read = 0
        self.errors = 0
        self.serials = count()

    def size(self):
        return sum(len(each.reads) + len(each.writes) for each in self.registers.values())

    def note_missing(self, text, tag, since):
        """A key that was written after `since` is not there, which only a loss can excuse."""
        self._missing.append((text, self.pair_deletes.get(tag, []), since, monotonic()))

    def violations(self):
        yield from self.disorder
        for text, deletes, since, until in self._missing:
            if not any(start <= until and end >= since for start, end in self.losses + deletes):
                yield text
        for key, register in self.registers.items():
            yield from (f"{key}: {text}" for text in register.violations(self.moving_times))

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
        self._seen = {}  # what the pipeline at hand has read of the keys under no rule
        self._chance = random.Random(seed)

    def step(self):
        steps = [self._read_flag, self._read_both, self._create_key, self._run_pipeline]
        self._chance.choices(steps, [10, 5, 1, 84])[0]()

    def _read_flag(self):
        history, tag = self._history, self._chance.choice(TAGS)
        first = self._chance.choice([f"GET {tag}flag", f"GETRANGE {tag}flag 0 -1"])  # never cached
        flag, data = map(decode, self._wire.pipeline(first, f"GET {tag}data"))
        history.pairs_read += 1
        if isinstance(flag, bytes) and flag:
            seen = f"order: flag {flag} and then data {data} in {tag}"
            if data is None:
                history.note_missing(seen, tag, history.pair_began[flag])
            elif isinstance(data, bytes) and int(data) < int(flag):
                history.disorder.append(seen)

    def _read_both(self):
        history, tag = self._history, self._chance.choice(TAGS)
        both = decode(self._wire.call(f"MGET {tag}left {tag}right"))
        history.pairs_read += 1
        if isinstance(both, list) and both[0] != both[1]:
            seen = f"order: half of an MSET in {tag}: {both}"
            if all(both):
                history.disorder.append(seen)
            else:
                history.note_missing(seen, None, history.pair_began[both[0] or both[1]])

    def _create_key(self):
        """One that no keyspace filter has heard of."""
        key = f"bounded:{self._chance.choice(TAGS)}new{next(self._history.serials)}"
        start = monotonic()
        if self._wire.pipeline(f"SET {key} 1", f"GET {key}", f"DEL {key}")[:2] in _SET_AND_NIL:
            self._history.note_missing(f"filter: {key} was hidden from its writer", None, start)

    def _run_pipeline(self):
        history, chance = self._history, self._chance
        prefix = chance.choice(["plain", "plain", "bounded", "fenced", "", "busy"])
        keys = [key for key in history.registers if key.startswith(prefix)] or _BUSY
        strings = [key for key in keys if not key.endswith("hash")]
        latest, plan = dict(self._acknowledged), []
        for key in chance.choices(keys, k=chance.choice([1, 1, 2, 4, 8])):
            if chance.random() < (0.1 if key in _BUSY else 0.003):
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
        self._seen = {}
        for words, record in plan:
            self._record(words, record, start, self._wire.read())

    def _record(self, words, record, start, reply):
        history, failed = self._history, reply.startswith(b"-")
        history.errors += failed
        if failed and not reply.startswith(_EXPECTED_ERRORS):
            history.disorder.append(f"{words} got {reply}")
        if isinstance(record, Write):
            if record.value is not None and self._seen.get(words[1]) == record.value:
                history.disorder.append(f"order: a read saw the write behind it, {words}")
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
                read = Read(value, start, end, own_write, self._seen.get(key))
                history.registers[key].reads.append(read)
                if key.startswith("plain") and words[0] != "MGET":
                    self._seen[key] = value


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
            self._write_pairs(chance.choice(self._tags))
        else:
            key = chance.choice(list(history.registers))
            words, write = history.begin_write(key, chance)
            history.end_write(key, write, self._call(re.search("{.}", key)[0], words))
        sleep(0.02)

    def _write_pairs(self, tag):
        history, start = self._history, monotonic()
        if self._chance.random() < 0.2:  # so that their absence gets cached
            if not self._call(tag, ["DEL", f"{tag}flag"]).startswith(b"-"):
                self._call(tag, ["DEL", f"{tag}data"])
            history.pair_deletes[tag].append((start, monotonic()))
            return
        serial = b"%d" % next(history.serials)
        history.pair_began[serial] = start
        if self._call(tag, ["SET", f"{tag}data", serial]) == OK:
            self._call(tag, ["SET", f"{tag}flag", serial])
        self._call(tag, ["MSET", f"{tag}left", serial, f"{tag}right", serial])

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
