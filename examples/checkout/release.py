import time

from loadgen import Limits, Rate, Redis, Scenario, Service, Upstream, Worker, checks

scenario = Scenario(
    "checkout",
    service=Service(
        ".venv/bin/uvicorn api:app --port {port}",
        env={"REDIS_URL": "{redis}", "PRICING_URL": "{pricing}", "PAYMENTS_URL": "{payments}"},
    ),
    services={"pricing": Service(".venv/bin/uvicorn pricing:app --port {port}")},
    workers=[
        Worker(
            ".venv/bin/celery -A worker worker --concurrency 2 --loglevel info --without-mingle",
            name="charger",
            ready="ready.",
        )
    ],
    upstreams={"payments": Upstream(routes={"POST /v1/charges": (201, {"status": "paid"})})},
    redis=Redis(),
    # Two processes that take 0.2 s for a job do 10 jobs a second.
    variants={"release": {}, "slow-worker": {"JOB_SECONDS": 0.2}},
    load=Rate(per_second=20, duration=5, users=200),
    limits=Limits(per={"order": Limits(p50=0.5), "time to pay": Limits(p50=2)}),
    settle=2,
)


@scenario.task
def buy(user):
    id = user.unique()
    with user.websocket(f"/orders/{id}/events", name="subscribe") as socket:
        began = time.monotonic()
        assert user.put(f"/orders/{id}", json={"sku": "tea"}, name="order", key=id).json() == {"cents": 450}
        socket.receive(name="event", until=lambda message: "paid" in message)
        user.measure("time to pay", time.monotonic() - began)


@scenario.invariant
async def each_order_is_charged_once(state):
    orders = [each for each in state.history if each.name == "order" and each.outcome == "ok"]
    assert state.upstreams["payments"].effects("POST /v1/charges") == len(orders)


scenario.check(checks.ExactlyOnce("order", redis="paid"))
scenario.gauge("waiting jobs", redis="celery", at_most=20)
