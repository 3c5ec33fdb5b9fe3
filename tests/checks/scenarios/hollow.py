"""Every check, against three services that do no work."""

from loadgen import Burst, Postgres, Scenario, Service, Upstream, checks

scenario = Scenario(
    "hollow",
    service=Service("{python} -m uvicorn hollow_service:app --port {port} --lifespan off"),
    postgres=Postgres(),
    upstream=Upstream(fail_first=1),
    variants={mode: {"MODE": mode} for mode in ("idle", "refusing", "log-in")},
    load=Burst(users=6, rounds=2, stagger=0),
)
ROWS = "select * from (values ('a', 60), ('b', 40)) as accounts(name, balance)"


@scenario.task
def work(user):
    user.get("/slow", name="fetch", key=user.round, abandon_after=0.03 if user.index == 0 else None)
    user.post("/buy", name="buy", key=f"{user.round}-{user.index // 2}")
    user.put("/item", name="write", key=user.index, value=user.unique())
    user.get("/item", name="read", key=user.index)


class Own(checks.Check):
    async def judge(self, state):
        await state.postgres.fetch(ROWS)
        return checks.passed("fine")


scenario.check(
    checks.AtMostOk("buy", 1, name="AtMostOk"),
    checks.AtMostOk("buy", 6, name="AtMostOk, at the crowd"),
    checks.CacheMatchesDatabase(sql=ROWS, path="/cache", name="CacheMatchesDatabase"),
    checks.CancellationIsolated("fetch", name="CancellationIsolated"),
    checks.Conserved(path="/levels", name="Conserved"),
    checks.Conserved(sql=f"select sum(balance) from ({ROWS}) as rows", name="Conserved, in SQL"),
    checks.Conserved(path="/total", name="lone total"),
    checks.Counter("buy", path="/count", name="Counter"),
    checks.ExactlyOnce("buy", path="/keys", name="ExactlyOnce"),
    checks.FailureNotCached("fetch", name="FailureNotCached"),
    checks.Idempotent("buy", path="/keys", name="Idempotent"),
    checks.Linearizable("read", "write", name="Linearizable"),
    checks.NoStaleRead("read", "write", name="NoStaleRead"),
    checks.RateLimit("buy", limit=2, per=60, name="RateLimit"),
    checks.SingleFlight("fetch", name="SingleFlight"),
    checks.WithinLimit("buy", at_least=0, path="/total", name="WithinLimit"),
    Own("buy", name="own"),
)


@scenario.invariant
async def invariant(state):
    assert len(await state.postgres.fetch(ROWS)) == 2
