"""The Celery worker, which charges each order and announces that it is paid."""

import os
import time

import httpx
from celery import Celery
from redis import Redis

app = Celery("checkout", broker=os.environ["REDIS_URL"])
redis = Redis.from_url(os.environ["REDIS_URL"])
payments = httpx.Client(base_url=os.environ["PAYMENTS_URL"])
# A variant sets this to make each job last so long, which gives the worker a known rate.
JOB_SECONDS = float(os.environ.get("JOB_SECONDS", "0"))


@app.task
def charge(order, cents):
    done_at = time.monotonic() + JOB_SECONDS
    payments.post("/v1/charges", json={"amount": cents}, headers={"Idempotency-Key": order}).raise_for_status()
    time.sleep(max(0, done_at - time.monotonic()))
    redis.rpush("paid", order)
    redis.publish(f"order:{order}", "paid")
