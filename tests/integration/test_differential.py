"""The same bytes go to Forebay and to a twin Redis, and the same bytes must come back."""

import os
import random
import time

import pytest

from support.generator import CATCH_UP, HOT_KEYS, generate
from support.servers import Standalone
from support.wire import Wire, bulk, pack

SEEDS = int(os.environ.get("DIFFERENTIAL_SEEDS", "6"))


@pytest.fixture(scope="module")
def twin():
    with Standalone() as server:
        yield server


def replies(wire, batches, dice=None):
    found = []
    for batch in [*batches, [["RESET"], CATCH_UP]]:
        data = b"".join(pack(*words) for words in batch)
        cuts = sorted(dice.sample(range(1, len(data)), dice.choice([0, 0, 1, 3]))) if dice else []
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            wire.socket.sendall(data[start:end])
            time.sleep(0.0002 if dice else 0)  # so that most pieces arrive by themselves
        if batch[-1] == CATCH_UP:
            found += iter(wire.read, bulk(CATCH_UP[1]))
    wire.close()
    return found


@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_are_byte_identical(upstream, twin, start, protocol):
    sidecar = start(upstream)
    for seed in range(SEEDS):
        for side in (twin, upstream):
            side.reset()
            for key in HOT_KEYS[:2]:
                side.direct(key).set(key, "warm")
        dice = random.Random(seed * 10 + protocol)
        batches = list(generate(dice, 250, upstream.clustered))
        expected = replies(Wire(twin.server.port, protocol), batches)
        found = replies(sidecar.wire(protocol), batches, dice)
        assert len(expected) > 1000
        for place, (reply, wanted) in enumerate(zip(found, expected, strict=False)):
            assert reply == wanted, f"seed {seed}, after {expected[max(place - 6, 0) : place]}"
        assert len(found) == len(expected)
    assert sidecar.hits() > 50
