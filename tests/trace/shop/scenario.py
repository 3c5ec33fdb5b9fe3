from loadgen import Postgres, Redis, Scenario, Service, Steady, Upstream

scenario = Scenario(
    "shop",
    service=Service(
        "{python} -m gunicorn app --no-control-socket -b 127.0.0.1:{port}",
        setup="{python} app.py migrate",
        env={
            "DB_NAME": "{postgres.database}",
            "DB_USER": "{postgres.user}",
            "DB_PASSWORD": "{postgres.password}",
            "DB_HOST": "{postgres.host}",
            "DB_PORT": "{postgres.port}",
            "REDIS": "{redis}",
            "UPSTREAM": "{upstream}",
        },
    ),
    workers=["{python} app.py work"],
    postgres=Postgres(),
    redis=Redis(),
    upstream=Upstream(),
    load=Steady(),
)


@scenario.on_start
def log_in(user):
    user.post("/log_in", data={"name": user.unique()})


@scenario.task
def browse(user):
    user.post("/like", name="like")
    user.get("/books", name="books")
    user.get("/bestsellers", name="bestsellers")
    user.sleep(60)


@scenario.task
def order(user):
    user.post("/order")


@scenario.task
def redeem(user):
    user.post("/redeem")


@scenario.task
def crash(user):
    user.get("/crash")
