"""Messages, keyspace notifications, MONITOR and a client's own tracking."""

import pytest

from support import eventually
from support.relay import Relay
from support.servers import slot
from support.wire import OK, bulk, decode

KEYS = ["a", "b", "c", "d"]  # on three different primaries


def pushed(wire, count):
    return [list(decode(wire.read())) for _ in range(count)]


@pytest.mark.parametrize("protocol", [2, 3])
def test_each_message_arrives_once_whichever_node_it_is_published_on(upstream, start, protocol):
    sidecar = start(upstream)
    subscriber, client = sidecar.wire(protocol), sidecar.client()
    subscriber.send("SUBSCRIBE news", "PSUBSCRIBE *")
    assert pushed(subscriber, 2) == [[b"subscribe", b"news", 1], [b"psubscribe", b"*", 2]]
    for number, publisher in enumerate([client, *(server.client for server in upstream.servers)]):
        publisher.publish("news", number)
        text = b"%d" % number
        assert pushed(subscriber, 2) == [
            [b"message", b"news", text],
            [b"pmessage", b"*", b"news", text],
        ]
    assert client.pubsub_channels() == [b"news"]
    assert client.pubsub_numsub("news", "none") == [(b"news", 1), (b"none", 0)]
    subscriber.send("PUNSUBSCRIBE", "UNSUBSCRIBE", "ECHO done")
    assert pushed(subscriber, 2) == [[b"punsubscribe", b"*", 1], [b"unsubscribe", b"news", 0]]
    assert subscriber.read() == bulk("done")


@pytest.mark.parametrize("protocol", [2, 3])
def test_sharded_channels_count_as_on_one_server(upstream, start, protocol):
    sidecar = start(upstream)
    subscriber, client = sidecar.wire(protocol), sidecar.client()
    subscriber.send(["SSUBSCRIBE", *KEYS])
    assert [count for _, _, count in pushed(subscriber, 4)] == [1, 2, 3, 4]
    for channel in KEYS:
        assert client.spublish(channel, "hello") == 1
        assert pushed(subscriber, 1) == [[b"smessage", channel.encode(), b"hello"]]
    assert len(client.pubsub_shardchannels()) == 4
    subscriber.send("SUNSUBSCRIBE")
    assert [count for _, _, count in pushed(subscriber, 4)] == [3, 2, 1, 0]


def test_keyspace_notifications_come_from_every_primary(upstream, start):
    sidecar = start(upstream)
    subscriber, client = sidecar.wire(), sidecar.client()
    client.config_set("notify-keyspace-events", "KE$")
    try:
        subscriber.send("SUBSCRIBE __keyevent@0__:set", "PSUBSCRIBE __keyspace@*__:*")
        pushed(subscriber, 2)
        for key in KEYS:
            client.set(key, 1)
            assert [each[-1] for each in pushed(subscriber, 2)] == [b"set", key.encode()]
    finally:
        client.config_set("notify-keyspace-events", "")


def test_a_subscriber_is_disconnected_when_its_link_is_lost(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    subscriber = start(relay).wire()
    subscriber.call("SUBSCRIBE c")
    relay.cut()
    assert subscriber.read_to_end() == b""


def test_a_subscriber_is_disconnected_when_only_its_link_goes_silent(standalone, start, keep):
    relay = keep(Relay(standalone.server.port))
    sidecar = start(relay, 'timeout = "1s"')
    subscriber = sidecar.wire(3)
    subscriber.call("SUBSCRIBE c")
    subscriber.pipeline("RPUSH q 1", "BLPOP q 0")  # its deadline must not stay lifted after this
    next(
        each for each in relay.passages() if b"SUBSCRIBE" in each.sent.upper()
    ).replies_flow.clear()
    standalone.server.client.publish("c", "lost")
    assert b"lost" not in subscriber.read_to_end()


def test_a_quiet_subscriber_stays_connected(upstream, start):
    sidecar = start(upstream, 'timeout = "1s"')
    subscribers = [sidecar.wire(protocol) for protocol in (2, 3)]
    for subscriber in subscribers:
        subscriber.call("SUBSCRIBE c")
    assert sidecar.wire().call("BLPOP nothing 2.5") == b"*-1\r\n"
    sidecar.client().publish("c", "late")
    for subscriber in subscribers:
        assert pushed(subscriber, 1) == [[b"message", b"c", b"late"]]


def test_a_sharded_subscriber_is_disconnected_when_its_slot_moves(cluster, start):
    sidecar = start(cluster)
    subscriber = sidecar.wire()
    subscriber.call("SSUBSCRIBE s")
    cluster.move(slot("s"), cluster.other_than(cluster.owner("s")))
    assert b"smessage" not in subscriber.read_to_end()
    again = sidecar.wire()
    again.call("SSUBSCRIBE s")
    assert cluster.direct("s").spublish("s", "hello") == 1


def test_monitor_shows_every_primary(upstream, start):
    sidecar = start(upstream)
    monitor, client = sidecar.wire(), sidecar.client()
    assert monitor.call("MONITOR") == OK
    for key in KEYS:
        client.set(key, "seen")
        eventually(lambda key=key: f'"SET" "{key}" "seen"'.encode() in monitor.read())


@pytest.mark.parametrize("options", ["", "BCAST", "OPTIN"])
def test_a_client_that_tracks_keys_is_told_even_of_hot_ones(upstream, start, options):
    sidecar = start(upstream)
    tracker, client = sidecar.wire(3), sidecar.client()
    client.mset(dict.fromkeys(KEYS, 1))
    assert tracker.call(f"CLIENT TRACKING ON {options}") == OK
    for key in KEYS:
        sidecar.warm(client, "GET", key)
        commands = ["CLIENT CACHING YES"] * (options == "OPTIN") + [f"GET {key}"]
        assert tracker.pipeline(*commands)[-1] == bulk(1)
        upstream.direct(key).set(key, 2)
        assert pushed(tracker, 1) == [[b"invalidate", [key.encode()]]]


def test_invalidations_can_be_redirected_to_another_client(upstream, start):
    sidecar = start(upstream)
    listener, reader = sidecar.wire(), sidecar.wire()
    number = listener.call("CLIENT ID")
    listener.call("SUBSCRIBE __redis__:invalidate")
    assert reader.call(f"CLIENT TRACKING ON REDIRECT {decode(number)}") == OK
    assert reader.call("CLIENT GETREDIR") == number
    for key in KEYS:
        reader.call(f"GET {key}")
        upstream.direct(key).set(key, 1)
        assert pushed(listener, 1) == [[b"message", b"__redis__:invalidate", [key.encode()]]]


def test_an_invalidation_does_not_pass_the_reply_that_it_voids(cluster, start):
    tracker = start(cluster).wire(3)
    slow = next(key for key in KEYS if cluster.owner(key) is not cluster.owner("k"))
    cluster.direct("k").set("k", "old")
    assert tracker.call("CLIENT TRACKING ON") == OK
    cluster.owner(slow).freeze()
    try:
        tracker.send(f"EXISTS {slow}", "GET k")
        eventually(lambda: cluster.direct("k").info("stats")["tracking_total_keys"])
        cluster.direct("k").set("k", "new")
    finally:
        cluster.owner(slow).thaw()
    assert [tracker.read(), tracker.read()] == [b":0\r\n", bulk("old")]
    assert pushed(tracker, 1) == [[b"invalidate", [b"k"]]]


def test_invalidations_for_a_client_that_left_reach_nobody(standalone, start):
    sidecar = start(standalone)
    listener, reader, heir = sidecar.wire(3), sidecar.wire(3), sidecar.wire(3)
    number = decode(listener.call("CLIENT ID"))
    assert reader.call(f"CLIENT TRACKING ON BCAST REDIRECT {number}") == OK
    listener.close()
    eventually(lambda: sidecar.metric("clients") == 2)
    heir.call("SUBSCRIBE c")
    standalone.server.client.set("secret", 1)
    assert heir.call("PING") == b"+PONG\r\n"
    assert pushed(reader, 1)[0][0] == b"tracking-redir-broken"


def test_becoming_a_redirect_target_keeps_a_clients_order(standalone, start):
    sidecar = start(standalone, 'timeout = "30s"')
    target, reader, direct = sidecar.wire(), sidecar.wire(), standalone.server.client
    number = decode(target.call("CLIENT ID"))
    direct.client_pause(30_000, all=False)
    try:
        target.send("RPUSH list 1")
        eventually(lambda: direct.info("clients")["blocked_clients"])
        assert reader.call(f"CLIENT TRACKING ON REDIRECT {number}") == OK
        target.send("LLEN list")
        assert reader.call("PING") == b"+PONG\r\n"
    finally:
        direct.client_unpause()
    assert [target.read(), target.read()] == [b":1\r\n", b":1\r\n"]


def test_a_subscription_is_acknowledged_though_replies_are_off(standalone, start):
    wire = start(standalone).wire()
    wire.send("CLIENT REPLY OFF", "SUBSCRIBE c")
    assert pushed(wire, 1) == [[b"subscribe", b"c", 1]]
