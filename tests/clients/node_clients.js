// node node_clients.js ioredis|ioredis-cluster|node-redis|bullmq PORT [QUEUE_PREFIX]
import assert from "node:assert/strict";
import { once } from "node:events";

const [program, portText, prefix] = process.argv.slice(2);
const address = { host: "127.0.0.1", port: Number(portText) };
const keys = Array.from({ length: 50 }, (_, number) => `k${number}`);

async function useIoredis(connect) {
  const [client, subscriber, blocked] = [connect(), connect(), connect()];
  await Promise.all(keys.map((key) => client.set(key, key, "EX", 600)));
  assert.deepEqual(await Promise.all(keys.map((key) => client.get(key))), keys);
  await client.hset("h", { f: "v" });
  assert.deepEqual(await client.hgetall("h"), { f: "v" });
  assert.deepEqual(await client.multi().incr("n").incr("n").exec(), [[null, 1], [null, 2]]);
  client.defineCommand("twice", { numberOfKeys: 1, lua: "return redis.call('GET', KEYS[1]) * 2" });
  assert.equal(await client.twice("n"), 4);
  await subscriber.subscribe("news");
  const [heard, popped] = [once(subscriber, "message"), blocked.blpop("jobs", 0)];
  await Promise.all([client.publish("news", "hello"), client.rpush("jobs", "job")]);
  assert.deepEqual([await heard, await popped], [["news", "hello"], ["jobs", "job"]]);
  await Promise.all([client, subscriber, blocked].map((each) => each.quit()));
}

const programs = {
  async ioredis() {
    const { Redis } = await import("ioredis");
    await useIoredis(() => new Redis(address));
  },
  async "ioredis-cluster"() {
    const { Cluster } = await import("ioredis");
    await useIoredis(() => new Cluster([address]));
  },
  async "node-redis"() {
    const { createClient } = await import("redis");
    const connect = (options) => createClient({ socket: address, ...options }).connect();
    const [client, subscriber] = [await connect(), await connect()];
    await client.mSet(keys.map((key) => [key, key]));
    assert.deepEqual(await client.mGet(keys), keys);
    const scanned = [];
    for await (const found of client.scanIterator()) scanned.push(...found);
    assert.deepEqual(scanned.sort(), [...keys].sort());
    await client.watch("n");
    assert.deepEqual(await client.multi().incr("n").get("n").exec(), [1, "1"]);
    let hear;
    const heard = new Promise((resolve) => (hear = resolve));
    await subscriber.subscribe("news", hear);
    await client.publish("news", "hello");
    assert.equal(await heard, "hello");
    const caching = await connect({ clientSideCache: { ttl: 0 } });
    assert.equal(await caching.get("k1"), "k1");
    await client.set("k1", "changed");
    while ((await caching.get("k1")) !== "changed") await new Promise(setImmediate);
    await Promise.all([client, subscriber, caching].map((each) => each.close()));
  },
  async bullmq() {
    const { Queue, QueueEvents, Worker } = await import("bullmq");
    const options = { connection: address, ...(prefix && { prefix }) };
    const [queue, events] = [new Queue("sums", options), new QueueEvents("sums", options)];
    const worker = new Worker("sums", async (job) => job.data.number * 2, options);
    await Promise.all([events.waitUntilReady(), worker.waitUntilReady()]);
    const jobs = await Promise.all(
      keys.map((_, number) => queue.add("double", { number }, { delay: number % 3 ? 0 : 50 })),
    );
    const results = await Promise.all(jobs.map((job) => job.waitUntilFinished(events)));
    assert.deepEqual(results, keys.map((_, number) => number * 2));
    assert.equal((await queue.getWorkers()).length, 1);
    await Promise.all([worker.close(), events.close(), queue.close()]);
  },
};

await programs[program]();
console.log("done");
