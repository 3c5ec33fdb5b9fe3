"""Plants a credential in each place that one can stand. Each holds the word PLANTED, which no run folder may."""

from loadgen import Burst, Scenario, Service, Variant, checks

PLANTED = "PLANTED"
HOSTILE = (
    "<script>alert(1)</script>\x1b[2J\x1b]0;title\x07</pre></svg>]]> ``` | **b** [a](http://x.invalid) <img src=x>"
)
ENV = {
    "HOSTILE": HOSTILE,
    "DATABASE_URL": f"postgresql://app:{PLANTED}dsn@db.invalid/shop",
    "SIGNING": f"{PLANTED}declared",
}

scenario = Scenario(
    f"gossip {HOSTILE}",
    service=Service("{python} gossip.py {port}", env=ENV),
    variants={HOSTILE: Variant(about=HOSTILE)},
    load=Burst(users=4, rounds=2),
    secrets=[f"{PLANTED}declared"],
)


@scenario.on_start
def log_in(user):
    user.get("/login")
    user.headers["Authorization"] = f"Bearer {PLANTED}bearer{user.index}"
    user.post("/echo", json={"account": {"password": f"{PLANTED}json"}})
    user.post("/echo", data={"pwd": f"{PLANTED}form"})
    user.post("/echo", data={"secret": f"{PLANTED}part"}, files={"photo": ("a.png", b"\xff")})
    user.get("/echo", params={"key": f"{PLANTED}key", "auth": f"{PLANTED}auth"})
    user.cookies["csrftoken"] = f"{PLANTED}cookie"


@scenario.task
def ask(user):
    headers = {"X-Api-Key": f"{PLANTED}apikey", "X-Auth-Token": f"{PLANTED}token"}
    answer = user.get(
        "/echo", params={"api_key": f"{PLANTED}query/+", "access_token": f"{PLANTED}access"}, headers=headers
    )
    user.get("/hostile", params={"q": HOSTILE}, key=HOSTILE, headers=headers)
    assert not answer.text, f"{HOSTILE}\n# heading\n{answer.text}"


scenario.check(checks.AtMostOk("ask", limit=0, name=HOSTILE))


@scenario.invariant
async def says_nothing(state):
    assert not state.history, f"{HOSTILE} {[operation.body for operation in state.history][:2]}"
