"""Runs each library's worker as its manual does, with no flags."""

import os

from loadgen import Postgres, Redis, Scenario, Service

QUEUE, PYTHON = os.environ["QUEUE"], os.environ["QUEUE_PYTHON"]
WORKERS = {
    "celery": f"{PYTHON} -m celery -A jobs:celery worker",
    "rq": f"{PYTHON} -m rq.cli worker --url {{redis}}",
    "arq": f"{PYTHON} -m arq jobs.Arq",
}

scenario = Scenario(
    QUEUE,
    service=Service(f"{PYTHON} app.py {{port}}", env={"DATABASE_URL": "{postgres}", "REDIS_URL": "{redis}"}),
    workers=[WORKERS[QUEUE]],
    postgres=Postgres(setup="schema.sql"),
    redis=Redis(),
    variants={name: {"VARIANT": name} for name in ("early", "fixed")},
)


@scenario.task
def order(user):
    user.post("/orders")
