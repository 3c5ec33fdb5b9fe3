import sys

from loadgen import Postgres, Redis, Scenario, Service

scenario = Scenario(
    "tickets",
    service=Service(
        "node server.js {port}",
        env={"DATABASE_URL": "{postgres}", "REDIS_URL": "{redis}", "NODE_PATH": f"{sys.prefix}/node/node_modules"},
    ),
    postgres=Postgres(setup="schema.sql"),
    redis=Redis(),
)


@scenario.task
def buy(user):
    user.post(f"/buy?show=1&name=fan{user.index}")


@scenario.task
def register(user):
    user.post("/register?email=ada@example.com")


@scenario.task
def vote(user):
    user.post("/vote?poll=encore")


@scenario.task
def seats(user):
    user.get("/seats?show=5")


@scenario.task
def add_seats(user):
    user.post("/add-seats?show=5")


@scenario.task
def buy_row_lock(user):
    user.post(f"/buy-row-lock?show=2&name=fan{user.index}")


@scenario.task
def buy_redis_lock(user):
    user.post(f"/buy-redis-lock?show=3&name=fan{user.index}")


@scenario.task
def register_unique(user):
    user.post("/register-unique?email=bob@example.com")


@scenario.task
def vote_in_place(user):
    user.post("/vote-in-place?poll=opener")


@scenario.task
def rate(user):
    user.post(f"/rate?show=4&stars={3 + user.index % 2}")


@scenario.task
def log_in(user):
    user.post(f"/log-in?name=fan{user.index}")
