// Talks to the Redis at its argument through node-redis, and prints what it gets.
const { createClient } = require("@redis/client");

(async () => {
  const cache = await createClient({ url: process.argv[2], RESP: Number(process.argv[3]) }).connect();
  const channel = await cache.duplicate().connect();
  let hear;
  const heard = new Promise((resolve) => (hear = resolve));
  await channel.subscribe(["a", "b"], hear);
  console.log((await cache.multi().del("l").rPush("l", ["message", "x"]).exec())[1]);
  await cache.publish("a", "hello");
  console.log(await heard);
  await channel.unsubscribe();
  console.log(await Promise.all([cache.lRange("l", 0, -1), cache.get("nothing"), cache.get("l").catch(String)]));
  console.log(await cache.eval("return {1, {2, ARGV[1]}, 3}", { arguments: ["é"] }));
  await Promise.all([cache.close(), channel.close()]);
})();
