"""Judges the history of one key, as a register. It knows nothing of how Forebay works.

Linearizability is decided by a search that orders operations as late as it can (Lowe, "Testing for
linearizability", 2017). A bound on staleness is the same test, with each read's start moved back
by the bound (Golab, Li and Shah, "Analyzing consistency properties for fun and profit", 2011).
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from math import inf


@dataclass(slots=True, eq=False)
class Write:
    value: bytes | None  # each value is written once; None deletes
    start: float
    end: float = inf  # stays so if it was not acknowledged, and so may or may not have run
    ttl: float = inf


@dataclass(slots=True, eq=False)
class Read:
    value: bytes | None
    start: float
    end: float
    own_write: Write | None = None  # the last by its own sidecar that it has to reflect
    follows: bytes | None = None  # what a read before it in its pipeline returned


class Register:
    def __init__(self, bound=0.0):
        self.bound = bound
        self.writes = []
        self.reads = []
        self.lossy_times = []  # from and until when the key may vanish, as by eviction

    def violations(self, moving_times=()):
        """MIGRATE sends what is left of a TTL, so while keys move, TTLs grow by their transit."""
        written = {write.value: write for write in self.writes if write.value is not None}
        vanishing = {value: self._may_vanish_at(write) for value, write in written.items()}
        deletes = sorted((write for write in self.writes if write.value is None), key=_start)
        for read in self.reads:
            source, own = written.get(read.value), read.own_write
            if read.value is not None and source is None:
                yield f"nobody wrote what was read: {read}"
            elif source and read.start > _expiry(source, moving_times):
                yield f"it outlived its TTL: {read} of {source}"
            elif own and own.end < inf and not self._reflects(read, own, source, deletes):
                yield f"it missed its sidecar's write: {read}"
            elif (seen := written.get(read.follows)) and not self._reflects(
                read, seen, source, deletes
            ):
                yield f"it went back in time within a pipeline: {read}"
        if stuck := _search(self._events(), vanishing):
            yield f"no order of operations within {self.bound} s explains {stuck}"

    def _may_vanish_at(self, write):
        lossy = (start for start, end in self.lossy_times if end >= write.start)
        return min(write.start + write.ttl - 0.002, min(lossy, default=inf))

    def _reflects(self, read, own, source, deletes):
        """Whether what was read could be as new as the write `own`."""
        if source is not None:
            return source.end >= own.start
        earlier = deletes[: bisect_left(deletes, read.end, key=_start)]
        if any(delete.end >= own.start for delete in reversed(earlier)):
            return True
        later = (write for write in reversed(self.writes) if write.end >= own.start)
        return any(self._may_vanish_at(write) <= read.end for write in later)

    def _events(self):
        first_seen = {}
        for read in self.reads:
            first_seen[read.value] = min(read.end, first_seen.get(read.value, inf))
        events = []
        for write in self.writes:
            # A write with no answer ran if it was read, and can be left out otherwise.
            end = write.end if write.end < inf else first_seen.get(write.value)
            if end is not None:
                events += [(write.start, False, write), (max(end, write.start), True, write)]
        for read in self.reads:
            events += [(read.start - self.bound, False, read), (read.end, True, read)]
        return sorted(events, key=lambda event: event[:2])


def _expiry(write, moving_times):
    expiry = write.end + write.ttl + 0.005
    moved = (end for start, end in moving_times if start <= expiry and end >= write.start)
    return max([expiry, *(end + write.ttl for end in moved)])


def _start(operation):
    return operation.start


def _search(events, vanishing):
    """Returns the first operation that cannot be placed. A state is the register's value, and a
    bit for each open operation that has taken effect."""
    states = {(None, 0)}
    bits, spare, open_writes = {}, [], {}
    open_reads = defaultdict(int)  # the bits of those that return each value
    for now, ends, operation in events:
        is_read = isinstance(operation, Read)
        if not ends:
            bit = bits[operation] = spare.pop() if spare else 1 << len(bits)
            if is_read:
                open_reads[operation.value] |= bit
                states = {(v, done | bit if v == operation.value else done) for v, done in states}
            else:
                open_writes[bit] = operation.value
            continue
        bit = bits.pop(operation)
        reached, seen, frontier = set(), set(states), list(states)
        while frontier:
            value, done = frontier.pop()
            if done & bit:
                reached.add((value, done ^ bit))
                continue
            steps = [(new, done | b) for b, new in open_writes.items() if not done & b]
            if open_reads[None] and vanishing.get(value, inf) <= now:
                steps.append((None, done))
            fresh = {(new, done | open_reads[new]) for new, done in steps} - seen
            seen |= fresh
            frontier += fresh
        if not reached:
            return operation
        states = reached
        spare.append(bit)
        if is_read:
            open_reads[operation.value] ^= bit
        else:
            del open_writes[bit]
    return None
