"""Keys as tasks spell them against columns of each type, and the slips that an invariant can make."""

import asyncpg
import typed_helpers

from loadgen import Burst, Postgres, Redis, Scenario, Service, checks

scenario = Scenario(
    "typed",
    service=Service(
        "{python} -m uvicorn typed_service:app --port {port}",
        env={"DATABASE_URL": "{postgres}", "REDIS_URL": "{redis}"},
    ),
    postgres=Postgres(setup="typed.sql"),
    redis=Redis(),
    load=Burst(users=2, rounds=1),
)
# For each column: what is sent, and a near miss.
SPELLINGS = {
    "c_int": ("007", "70"),
    "c_numeric": ("123456789012345678901234567890.50", "123456789012345678901234567890.51"),
    "c_float4": ("0.123456789", "0.123457"),
    "c_float8": ("1e-1", "0.1000001"),
    "c_uuid": ("A0EEBC999C0B4EF8BB6D6BB9BD380A11", "A0EEBC999C0B4EF8BB6D6BB9BD380A12"),
    "c_bool": ("true", "false"),
    "c_char": ("ab", " ab"),
    "c_date": ("20240229", "2024-02-28"),
    "c_time": ("04:05", "04:05:01"),
    "c_timestamp": ("2024-02-29T04:05:06.500", "2024-02-29T04:05:06"),
    "c_timestamptz": ("2024-02-29T06:05:06+02:00", "2024-02-29T06:05:06Z"),
    "c_json": ('{"b": 1.0,  "a": [true]}', '{"b": 1, "a": [1]}'),
    "c_jsonb": ('{"b":1.50,"a":"x"}', '{"b":"1.50","a":"x"}'),
    "c_text": ("10.50", "10.5"),
}


@scenario.task
def store(user):
    for column, (sent, _) in list(SPELLINGS.items())[user.index :: 2]:
        typed_helpers.is_ok(user.post(f"/{column}", data=sent, name=column, key=sent))


def cache_of(key, value):
    return lambda state: {key: value}


for column, (sent, miss) in SPELLINGS.items():
    rows = f"select '{column}', {column} from things where {column} is not null"
    scenario.check(
        checks.ExactlyOnce(column, sql=f"select {column} from things where {column} is not null", name=column),
        checks.CacheMatchesDatabase(sql=rows, read=cache_of(column, sent), name=f"{column} cached"),
        checks.CacheMatchesDatabase(sql=rows, read=cache_of(column, miss), name=f"{column} missed"),
    )
scenario.check(
    checks.Counter(sql="select tenths from sums", by=0.1, name="float8 sum"),
    checks.Counter(sql="select small from sums", by=0.1, name="float4 sum"),
    checks.Counter(sql="select small from sums", by=0.101, name="wrong sum"),
    checks.Conserved(sql="select 100", name="written behind"),
    checks.ExactlyOnce(redis="stored", field="text", name="stream"),
    checks.Counter(read=lambda state: int(state.redis.xlen("stored")), name="read forgets await"),
)


@scenario.invariant
async def reads(state):
    assert isinstance(state.postgres, asyncpg.Pool)
    assert await state.postgres.fetch("select * from sums")
    assert await state.redis.xlen("stored") == len(SPELLINGS)


@scenario.invariant
async def asserts_a_coroutine(state):
    assert state.postgres.fetchval("select false")


@scenario.invariant
async def drops_a_coroutine(state):
    found = [state.redis.get("missing")]
    assert found[0] is not None


@scenario.invariant
async def loops_over_nothing(state):
    for row in await state.postgres.fetch("select 1 where false"):
        assert row


@scenario.invariant
async def raises_by_itself(state):
    if await state.postgres.fetch("select 1 where false"):
        raise AssertionError("a row")


@scenario.invariant
async def forgets_assert(state):
    await state.postgres.fetchval("select 1") == 2  # noqa: B015


class Crashes(checks.Check):
    def reset(self):
        raise KeyError("reset")

    async def judge(self, state):
        return checks.passed("unreached")


scenario.check(Crashes())
