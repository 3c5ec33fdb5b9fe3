"""One shop in three styles. Each variant has one fault in `work`, or is its fixed twin, in a mix with a cheap read."""

from loadgen import Postgres, Redis, Scenario, Service, Steady, Upstream, Variant

FAULTS = {
    "alchemy": ["repeat", "scan", "row-lock", "leak", "second-connection", "call-in-transaction", "blocking"],
    "raw": [
        *("repeat", "scan", "scanning-write", "row-lock", "leak", "second-connection", "call-in-transaction"),
        *("redis-repeat", "upstream-repeat", "slow-upstream", "descriptors", "threads", "memory"),
    ],
    "django": ["repeat", "scan", "row-lock", "leak"],
}


def variant(style, fault, fixed):
    env = {"FAULT": fault, "FIXED": "yes" * fixed}
    env |= {"REDIS_URL": "{redis}"} if fault == "redis-repeat" else {}
    return Variant(command=f"{{python}} -m uvicorn {style}_shop:app --port {{port}} --no-access-log", env=env)


scenario = Scenario(
    "faults",
    service=Service(
        "{python} -m uvicorn raw_shop:app --port {port}", env={"DATABASE_URL": "{postgres}", "UPSTREAM": "{upstream}"}
    ),
    postgres=Postgres(setup="schema.sql"),
    redis=Redis(),
    upstream=Upstream(delay=0.05),
    variants={
        f"{style}-{fault}{'-fixed' * fixed}": variant(style, fault, fixed)
        for style, faults in FAULTS.items()
        for fault in faults
        for fixed in (False, True)
    },
    load=Steady(users=20, duration=3),
    timeout=3,
)


@scenario.task(weight=3)
def cheap(user):
    user.get(f"/cheap?n={user.random.randint(1, 100)}")


@scenario.task
def work(user):
    user.get(f"/work?n={user.random.randint(1, 100)}")
