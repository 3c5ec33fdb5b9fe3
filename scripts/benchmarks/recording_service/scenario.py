from loadgen import Postgres, Scenario, Service

scenario = Scenario(
    "things",
    service=Service("{python} -m uvicorn api:app --port {port} --no-access-log", env={"DATABASE_URL": "{postgres}"}),
    postgres=Postgres(),
)
