"""The first round takes all the stock."""

from loadgen import Burst, Scenario, Service, checks

scenario = Scenario(
    "sold-out",
    service=Service("{python} -m uvicorn sold_out_service:app --lifespan off --port {port}", env={"STOCK": "2"}),
    variants={"sells-out": {}, "never-sells": {"STOCK": "0"}, "loses-late": {}},
    load=Burst(users=4, rounds=2),
)
scenario.check(checks.WithinLimit("buy", at_most=2, path="/sold"), checks.Counter("buy", path="/sold"))


@scenario.task
def buy(user):
    user.post("/buy")


@scenario.invariant
async def background_job(state):
    if state.variant == "loses-late" and state.round == 1:
        await state.post("/lose")
    assert state.history
