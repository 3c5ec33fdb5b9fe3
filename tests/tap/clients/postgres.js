// Talks to the Postgres at its argument through node-postgres, and prints what it gets.
const { once } = require("node:events");
const { Readable } = require("node:stream");
const { text } = require("node:stream/consumers");
const { pipeline } = require("node:stream/promises");
const { Client } = require("pg");
const copy = require("pg-copy-streams");

(async () => {
  const db = new Client(process.argv[2]);
  await db.connect();
  await db.query("create temp table t (n int primary key, s text)");
  const insert = (...values) => db.query({ name: "insert", text: "insert into t values ($1, $2)", values });
  await insert(1, "é");
  await insert(2, null);
  console.log(await insert(1, "again").catch((error) => error.code));
  await pipeline(Readable.from(["3\n4", "\n5\n"]), db.query(copy.from("copy t (n) from stdin")));
  console.log(await text(db.query(copy.to("copy t to stdout"))));
  await db.query("listen news");
  const [[heard]] = await Promise.all([once(db, "notification"), db.query("notify news, 'hello'")]);
  console.log(heard.payload, (await db.query("select * from t where n > $1 order by n", [0])).rows);
  await db.end();
})();
