"""How many calls a fake upstream serves, how late it answers, and that a run says so when the fake is the limit.

First wrk calls the fake, which has a core of its own, and nginx for comparison. Then loadgen sends requests to nginx,
which passes each on to the fake, while the same process that serves the fake also writes the history.
"""

import argparse
import asyncio
import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from loadgen import Upstream
from loadgen.stores.upstream.fake import FakeUpstream
from loadgen.stores.upstream.server import serve
from scripts.benchmarks.rig import nginx, output, pinned, result, scratch

TARGET = 5000
DELAY_S = 0.02
POST = """
local sent = 0
request = function()
    sent = sent + 1
    local headers = {["Content-Type"] = "application/json", ["Idempotency-Key"] = "key-" .. sent}
    return wrk.format("POST", "/orders/7/charges", headers, '{"amount": 1990, "currency": "eur"}')
end
"""
PROXY = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 8192; }
http {
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream fake { server FAKE; keepalive 2000; keepalive_requests 1000000000; }
    server {
        listen 127.0.0.1:PORT backlog=4096;
        location / { proxy_pass http://fake; proxy_http_version 1.1; proxy_set_header Connection ""; }
    }
}
"""
START_PROXY = """
sed "s|FAKE|${1#http://}|; s|PORT|$2|" proxy.conf > "$3/nginx.conf"
exec nginx -p "$3" -e stderr -c nginx.conf
"""
SCENARIO = """
import time
from loadgen import Limits, Rate, Scenario, Service, Upstream

def charge(call):
    {work}
    return 201, {{"id": call.number, "amount": call.json()["amount"]}}

scenario = Scenario(
    "fake",
    service=Service("sh proxy.sh {{payments}} {{port}} {{tmp}}"),
    upstreams={{"payments": Upstream(routes={{"POST /orders/{{id}}/charges": charge}}, delay={delay})}},
    load=Rate(per_second={rate}, duration={seconds}, users=500),
    limits=Limits(p95=0.1),
)

@scenario.task
def pay(user):
    user.post("/orders/7/charges", json={{"amount": 1990}}, headers={{"Idempotency-Key": user.unique()}})
"""


def charge(call):
    return 201, {"id": call.number, "order": call.params["id"], "amount": call.json()["amount"]}


@contextlib.contextmanager
def on_the_servers_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def calls_a_second(command: list[str]) -> float:
    printed = output(command)
    if "Non-2xx" in printed or not (rate := re.search(r"Requests/sec: +([\d.]+)", printed)):
        sys.exit(f"wrk's calls were not all answered:\n{printed}")
    return float(rate[1])


async def of_fake(settings: Upstream, command: list[str]) -> float:
    async with serve(FakeUpstream("upstream", settings, time.monotonic, Path.cwd())) as fake:
        return await asyncio.to_thread(calls_a_second, [*command, fake.url])


def flat_out(folder: Path, seconds: int) -> None:
    (folder / "post.lua").write_text(POST)
    wrk = pinned("generator", ["wrk", "--threads", 1, "--connections", 64, "--duration", f"{seconds}s"])
    post = [*wrk, "--script", str(folder / "post.lua")]
    with nginx(folder) as url:
        rates = {"nginx, a fixed answer": (peer := calls_a_second([*wrk, url]))}
    with on_the_servers_core():
        rates["the fake, a fixed answer"] = asyncio.run(of_fake(Upstream(routes={"GET /": {}}, delay=0), wrk))
        routes = {"POST /orders/{id}/charges": charge}
        rates["the fake, a function and a key"] = asyncio.run(of_fake(Upstream(routes=routes, delay=0), post))
    print(f"{'flat out':34}{'calls/s':>9}{'of nginx':>10}{f'of {TARGET:,}':>10}")
    for name, rate in rates.items():
        print(f"{name:34}{rate:9,.0f}{rate / peer:10.2f}{rate / TARGET:10.2f}")


def in_a_run(folder: Path, seconds: int) -> None:
    (folder / "proxy.conf").write_text(PROXY)
    (folder / "proxy.sh").write_text(START_PROXY)
    print(f"\n{'in a run':34}{'calls/s':>9}{'of asked':>10}{'p50/delay':>10}{'late ms':>9}{'busy':>6}  verdict, limit")
    for name, rate, work in (("a quick function", TARGET, "pass"), ("a function of 2 ms", 1000, "time.sleep(0.002)")):
        (folder / "scenario.py").write_text(SCENARIO.format(work=work, delay=DELAY_S, rate=rate, seconds=seconds))
        (variant,) = result("run", folder / "scenario.py")["variants"]
        generator, fake = variant["generator"], variant["generator"]["upstream"]
        limit = "the fake" if fake["was_limit"] else "the generator" if generator["starved"] else "none"
        print(
            f"{f'{name}, {rate:,} asked':34}{fake['calls_per_second']:9,.0f}{fake['calls_per_second'] / rate:10.2f}"
            f"{variant['latency']['p50_s'] / DELAY_S:10.2f}{fake['mean_s'] * 1000:9.1f}{fake['busy']:6.0%}"
            f"  {variant['verdict']}, {limit}"
        )
        if variant["verdict"] == "fail" or (
            rate < TARGET and (variant["verdict"], limit) != ("inconclusive", "the fake")
        ):
            sys.exit("That is not as it should be: only the fake can be slow here, and the result must say so.")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=int, default=5, help="how long each of the five measurements lasts")
    seconds = parser.parse_known_args()[0].seconds
    with scratch() as folder:
        flat_out(folder, seconds)
        in_a_run(folder, seconds)


if __name__ == "__main__":
    main()
