from loadgen import Postgres, Scenario, Service, Variant

scenario = Scenario(
    "box-office",
    service=Service("{python} -m uvicorn api:app --port {port}", env={"DATABASE_URL": "{postgres}"}),
    postgres=Postgres(),
    variants={"racy": Variant(env={"CAREFUL": "0"}), "correct": Variant(env={"CAREFUL": "1"})},
)


@scenario.on_start
def log_in(user):
    person = {"email": f"user{user.index}@example.com", "password": "correct horse"}
    user.post("/api/users", json=person | {"display_name": "Ada"})
    user.headers["Authorization"] = "Bearer " + user.post("/api/login", json=person).json()["access_token"]
