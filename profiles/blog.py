"""A blog whose variants all answer correctly, and two of them slowly. `profile` and `compare` tell why."""

from loadgen import Postgres, Scenario, Service, Steady, User, Variant

scenario = Scenario(
    "blog",
    service=Service(
        "{python} -m uvicorn blog:app --port {port} --no-access-log",
        cwd="../targets",
        env={"DATABASE_URL": "{postgres}"},
    ),
    postgres=Postgres(setup="../targets/blog.sql"),
    variants={
        "n-plus-one": Variant(env={"VARIANT": "n-plus-one"}, about="a statement for each post's author"),
        "scan": Variant(env={"VARIANT": "scan"}, about="a filter that the index does not serve"),
        "tuned": Variant(env={"VARIANT": "tuned"}, about="a join, and a filter that uses the index"),
    },
    load=Steady(users=20, duration=2),
)


@scenario.task
def front_page(user: User) -> None:
    assert len(user.get("/posts").json()) == 40


@scenario.task
def search(user: User) -> None:
    email = f"Reader{user.random.randrange(20_000)}@example.com"
    assert len(user.get("/comments", params={"email": email}).json()) == 3
