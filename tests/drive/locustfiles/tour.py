"""Every user plays a fixed script once, so that Locust and loadgen must send the very same requests."""

import os
from pathlib import Path

import requests
import urllib3
from locust import (
    FastHttpUser,
    HttpUser,
    LoadTestShape,
    SequentialTaskSet,
    User,
    constant,
    events,
    tag,
    task,
)
from locust.exception import RescheduleTask
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3 import Retry

noted = {}
FINISHED = Path(os.environ["FINISHED"])  # A folder, since the shape may be in another process than the user.


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--shop", default="default")
    parser.add_argument("--aisle", default="default", env_var="LOCUST_AISLE")
    parser.add_argument("--shelf", default="default")


@events.init.add_listener
def on_init(environment, **_):
    noted["host"] = environment.parsed_options.host


@events.test_stopping.add_listener
def on_stopping(**_):
    noted["ending"] = True


@events.request.add_listener
def give_up(name, **_):
    if name.endswith("given up by a listener"):
        raise RescheduleTask


class Script(SequentialTaskSet):
    wait_time = constant(0)

    def get(self, path, name, **options):
        return self.client.get(path, name=f"{type(self.user).__name__} {name}", **options)

    @task
    def plain(self):
        options = self.user.environment.parsed_options
        self.client.get(f"/ok/{options.shop}/{options.aisle}/{options.shelf}?page=1")
        self.client.post("/cookie", json={"password": "a-planted-password"}, context={"key": 7})
        self.get("/status/404", "missing")
        self.get("/status/500", "broken")
        self.get("http://127.0.0.1:{}/ok/absolute".format(noted["host"].rpartition(":")[2]), "absolute")

    @task
    def judged(self):
        with self.get("/ok", "disliked", catch_response=True) as response:
            self.get("/ok/inner", "inner")
            response.failure("not what I wanted")
        with self.get("/status/409", "sold out", catch_response=True) as response:
            response.success()
        with self.get("/status/503", "excused", catch_response=True) as response:
            response.success()
        with self.get("/ok", "to be renamed", catch_response=True) as response:
            response.request_meta["name"] = "renamed"
        with self.user.rest("POST", "/ok/rest", json={}) as response:
            assert response.js["path"] == "another"

    @task
    def redirected(self):
        self.client.post("/to/303/to/302/ok/home", name="log in")
        self.client.post("/to/307/ok/moved", name="moved")
        self.client.post("/to/303/status/500", name="to an error")
        self.get("/to/302/ok/never", "unfollowed", allow_redirects=False)

    @task
    def rescheduled(self):
        with self.get("/ok/rescheduled", "rescheduled", catch_response=True):
            raise RescheduleTask

    @task
    def rescheduled_by_a_listener(self):
        self.client.get("/ok/listener", name="given up by a listener")

    @tag("destructive")
    @task
    def excluded(self):
        self.client.delete("/ok/everything")

    @task
    def rest(self):
        self.user.extras()
        (FINISHED / type(self.user).__name__).touch()
        self.wait_time = lambda: 600


class Delegating(BaseAdapter):
    def send(self, request, **options):
        return HTTPAdapter().send(request, **options)


class OwnTransport(BaseAdapter):
    def send(self, request, **_):
        raw = urllib3.request(request.method, request.url, preload_content=False, redirect=False)
        return HTTPAdapter().build_response(request, raw)


class Slow(HttpUser):
    host = "http://replaced.invalid"
    fixed_count = 1
    tasks = (Script,)

    def extras(self):
        retry = Retry(total=2, status_forcelist=[503], allowed_methods=None)
        self.client.mount(self.host, HTTPAdapter(max_retries=retry))
        self.client.post("/flaky", name="retried")
        for adapter in (Delegating, OwnTransport):
            self.client.mount(self.host, adapter())
            self.client.get("/to/302/ok/adapted", name=adapter.__name__)
        requests.post(f"{noted['host']}/ok/plain")


class Fast(FastHttpUser):
    fixed_count = 1
    tasks = (Script,)

    def extras(self):
        pass


class Idler(HttpUser):
    wait_time = constant(600)

    @task
    def arrive(self):
        self.client.get("/ok/hello")

    def on_stop(self):
        self.client.get(f"/ok/bye?ending={'ending' in noted}")


class NotChosen(User):
    @task
    def never(self):
        requests.get(f"{noted['host']}/ok/not-chosen")


class UpAndDown(LoadTestShape):
    def __init__(self):
        super().__init__()
        self.ticks = iter([(7, 100), (4, 100)])

    def tick(self):
        print(f"the shape saw {self.get_current_user_count()} users\n", end="", flush=True)
        return next(self.ticks, None if len(list(FINISHED.iterdir())) == 2 else (4, 100))
