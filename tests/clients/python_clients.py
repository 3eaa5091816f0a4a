"""python python_clients.py PROGRAM PORT [QUEUE_PREFIX]"""

import asyncio
import operator
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import redis
import redis.asyncio

PROGRAM, PORT, PREFIX = sys.argv[1], int(sys.argv[2]), "".join(sys.argv[3:])
URL = f"redis://127.0.0.1:{PORT}"
VALUES = {f"k{number}": b"%d" % number for number in range(50)}


def use_redis_py(client):
    for key, value in VALUES.items():
        client.set(key, value, ex=600)
    assert {key.decode(): client.get(key) for key in client.scan_iter()} == VALUES
    with client.lock("lock", timeout=10):
        assert not client.lock("lock").acquire(blocking=False)
    assert client.pipeline(transaction=True).incr("n").get("n").execute() == [1, b"1"]
    client.xgroup_create("events", "readers", mkstream=True)
    entry = client.xadd("events", {"f": "v"})
    assert entry in repr(client.xreadgroup("readers", "me", {"events": ">"}, block=100)).encode()
    with client.pubsub() as subscriber:
        subscriber.subscribe("news")
        assert subscriber.get_message(timeout=10)["type"] == "subscribe"
        client.publish("news", "hello")
        assert subscriber.get_message(timeout=10)["data"] == b"hello"


def redis_py():
    use_redis_py(redis.Redis.from_url(URL))


def redis_py_cluster():
    use_redis_py(redis.RedisCluster.from_url(URL))


def redis_py_asyncio():
    async def run():
        async with redis.asyncio.Redis.from_url(URL) as client:
            await asyncio.gather(*(client.set(key, value) for key, value in VALUES.items()))
            assert await client.mget(VALUES) == list(VALUES.values())
            cancelled = asyncio.create_task(client.blpop("other", 0))
            popped, _ = await asyncio.gather(client.blpop("jobs", 0), client.rpush("jobs", "job"))
            assert tuple(popped) == (b"jobs", b"job")
            cancelled.cancel()
            assert await client.pipeline().incr("n").get("n").execute() == [1, b"1"]

    asyncio.run(run())


def django():
    from django.conf import settings

    backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": URL}
    settings.configure(CACHES={"default": backend}, SECRET_KEY="test")
    from django.core.cache import cache

    return cache


def django_stampede():
    cache, queries = django(), []

    def origin():
        queries.append(time.sleep(0.1))
        return "page"

    with ThreadPoolExecutor(30) as pool:
        pages = list(pool.map(lambda _: cache.get_or_set("home", origin, 600), range(30)))
    assert pages == ["page"] * 30
    print(len(queries), "query")


def django_sessions():
    cache = django()
    from django.contrib.sessions.backends.cache import SessionStore

    assert cache.get_or_set("page", "home", 600) == "home"
    cache.set_many({"a": 1, "b": 2}, 600)
    session = SessionStore()
    session["cart"] = [1]
    session.save()
    assert all(SessionStore(session.session_key)["cart"] == [1] for _ in range(20))
    lifetime = redis.Redis(port=PORT).ttl(cache.make_key(session.cache_key))
    assert 0 <= session.get_expiry_age() - lifetime < 60


def django_cache():
    cache = django()
    cache.set_many(VALUES, 600)
    assert cache.get_many([*VALUES, "none"]) == VALUES
    assert cache.get_or_set("page", lambda: {"title": "home"}) == cache.get("page")
    assert [cache.add("n", 1), cache.add("n", 5), cache.incr("n")] == [True, False, 2]
    assert cache.touch("n", 60)
    cache.delete_many(VALUES)
    assert cache.get("k1") is None
    cache.clear()
    assert not cache.has_key("page")


def celery():
    from celery import Celery, chord
    from celery.contrib.testing.worker import start_worker

    app = Celery(broker=URL, backend=URL)
    if PREFIX:
        app.conf.broker_transport_options = {"global_keyprefix": PREFIX}
        app.conf.result_backend_transport_options = {"global_keyprefix": PREFIX}

    @app.task
    def double(number):
        return number * 2

    @app.task
    def total(numbers):
        return sum(numbers)

    with start_worker(app, perform_ping_check=False):
        results = [double.delay(number) for number in range(20)]
        assert [result.get(timeout=30) for result in results] == list(range(0, 40, 2))
        assert chord(double.s(number) for number in range(5))(total.s()).get(timeout=30) == 20


def rq():
    os.environ["RQ_KEY_PREFIX"] = PREFIX or "rq"
    from rq import Queue, Worker

    client = redis.Redis.from_url(URL)
    queue = Queue(connection=client)
    jobs = [queue.enqueue(operator.mul, number, 2) for number in range(10)]
    jobs.append(queue.enqueue(operator.mul, 10, 2, depends_on=jobs[0]))
    Worker([queue], connection=client).work(burst=True)
    assert [job.return_value() for job in jobs] == list(range(0, 22, 2))


globals()[PROGRAM]()
print("done")
