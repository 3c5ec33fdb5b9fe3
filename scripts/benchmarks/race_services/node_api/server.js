// A box office on node-postgres and node-redis. The first five routes have a race.
// As is usual in Node, all requests share one connection to Redis.
const crypto = require("node:crypto");
const http = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");
const { Pool } = require("pg");
const { createClient } = require("@redis/client");

const pool = new Pool({ connectionString: process.env.DATABASE_URL });
const redis = createClient({ url: process.env.REDIS_URL });
const UNLOCK = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end";

async function inTransaction(work) {
  const db = await pool.connect();
  try {
    await db.query("BEGIN");
    const answer = await work(db);
    await db.query("COMMIT");
    return answer;
  } catch (error) {
    await db.query("ROLLBACK");
    throw error;
  } finally {
    db.release();
  }
}

async function sell(db, { show, name }, lock = "") {
  const { rows: [{ seats }] } = await db.query(`SELECT seats FROM shows WHERE id = $1 ${lock}`, [show]);
  if (seats < 1) return [409, { error: "sold out" }];
  await db.query("UPDATE shows SET seats = $1, updated_at = now() WHERE id = $2", [seats - 1, show]);
  const { rows: [ticket] } = await db.query(
    "INSERT INTO tickets (show_id, holder, barcode) VALUES ($1, $2, $3) RETURNING *", [show, name, crypto.randomUUID()]);
  await db.query("INSERT INTO audit (entry) VALUES ($1)", [{ sold: ticket.id, to: name }]);
  return [201, ticket];
}

const routes = {
  "/buy": (query) => inTransaction((db) => sell(db, query)),

  async "/register"({ email }) {
    const { rowCount } = await pool.query("SELECT 1 FROM fans WHERE email = $1", [email]);
    if (rowCount) return [409, { error: "already registered" }];
    await pool.query("INSERT INTO fans (email, joined_ms) VALUES ($1, $2)", [email, Date.now()]);
    return [201, {}];
  },

  async "/vote"({ poll }) {
    if (await redis.sIsMember("closed-polls", poll)) return [409, { error: "closed" }];
    const tally = JSON.parse((await redis.get(`poll:${poll}`)) ?? '{"votes": 0}');
    tally.votes += 1;
    await redis.set(`poll:${poll}`, JSON.stringify(tally));
    return [200, tally];
  },

  async "/seats"({ show }) {
    let seats = await redis.get(`seats:${show}`);
    if (seats === null) {
      seats = (await pool.query("SELECT seats FROM shows WHERE id = $1", [show])).rows[0].seats;
      await redis.set(`seats:${show}`, String(seats), { EX: 600 });
    }
    return [200, { seats: Number(seats) }];
  },

  async "/add-seats"({ show }) {
    await pool.query("UPDATE shows SET seats = seats + 10 WHERE id = $1", [show]);
    await redis.del(`seats:${show}`);
    return [200, {}];
  },

  "/buy-row-lock": (query) => inTransaction((db) => sell(db, query, "FOR UPDATE")),

  async "/buy-redis-lock"(query) {
    const [key, token] = [`lock:show:${query.show}`, crypto.randomUUID()];
    while (!(await redis.set(key, token, { NX: true, PX: 30000 }))) await sleep(25);
    try {
      return await sell(pool, query);
    } finally {
      await redis.eval(UNLOCK, { keys: [key], arguments: [token] });
    }
  },

  async "/register-unique"({ email }) {
    const { rows } = await pool.query(
      "INSERT INTO members (email, joined_ms) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id", [email, Date.now()]);
    return rows.length ? [201, rows[0]] : [409, { error: "already registered" }];
  },

  "/vote-in-place": async ({ poll }) => [200, { votes: await redis.hIncrBy("polls", poll, 1) }],

  async "/rate"({ show, stars }) {
    await pool.query(
      `INSERT INTO ratings VALUES ($1, $2, 1)
       ON CONFLICT (show_id) DO UPDATE SET stars = ratings.stars + $2, votes = ratings.votes + 1`, [show, stars]);
    return [200, {}];
  },

  async "/log-in"({ name }) {
    const token = crypto.randomBytes(24).toString("base64url");
    await redis.set(`session:${token}`, JSON.stringify({ name, since: Date.now() }), { EX: 3600 });
    await pool.query("INSERT INTO audit (entry) VALUES ($1)", [{ loggedIn: name }]);
    return [200, { token }];
  },
};

async function answer(request) {
  const { pathname, searchParams } = new URL(request.url, "http://localhost");
  try {
    return Object.hasOwn(routes, pathname) ? await routes[pathname](Object.fromEntries(searchParams)) : [404, {}];
  } catch (error) {
    console.error(error);
    return [500, {}];
  }
}

redis.connect().then(() => {
  http.createServer(async (request, response) => {
    const [status, body] = await answer(request);
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  }).listen(Number(process.argv[2]), "127.0.0.1");
});
