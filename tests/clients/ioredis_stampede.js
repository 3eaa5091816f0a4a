// 300 callers share one connection. Prints the origin's queries for each cold start, DEL and expiry.
import { setTimeout as sleep } from "node:timers/promises";
import Redis from "ioredis";

const redis = new Redis(Number(process.argv[2]), "127.0.0.1");

async function countQueries(key, version) {
  let queries = 0;
  async function caller() {
    for (let fresh = 0; fresh < 3; ) {
      await redis.incr("other-traffic");
      let value = await redis.get(key);
      if (value === null) {
        queries += 1;
        await sleep(100);
        await redis.set(key, (value = version), "EX", 600);
      }
      if (value === version) fresh += 1;
    }
  }
  await Promise.all(Array.from({ length: 300 }, caller));
  console.log(queries);
}

async function main() {
  for (const key of ["p:1", "p:2", "p:3"]) {
    await countQueries(key, "first");
    await redis.del(key);
    await countQueries(key, "second");
    await redis.set(key, "second", "PX", 100);
    await countQueries(key, "third");
  }
  redis.disconnect();
}

main();
