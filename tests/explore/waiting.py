"""Takes from Redis lists with blocking commands: to claim work, to wait for a lock, and in a thread that does jobs."""

import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import redis

cache = redis.Redis.from_url(os.environ["REDIS"], socket_timeout=None)
RELEASE = "redis.call('del', KEYS[1]) return redis.call('get', KEYS[2])"
# A waiter that has timed out leaves its signal in the list.
TIDY = "if redis.call('get', KEYS[1]) == '0' then redis.call('del', KEYS[2]) end"


def claim():
    if not cache.llen("running"):
        cache.blmove("free", "running", 1)


def locked():
    while not cache.set("lock", 1, nx=True):
        cache.incr("waiters")
        cache.blpop("wake", 0.2)
        cache.decr("waiters")
    cache.set("n", int(cache.get("n") or 0) + 1)
    if int(cache.eval(RELEASE, 2, "lock", "waiters")):
        cache.rpush("wake", 1)
    cache.eval(TIDY, 2, "waiters", "wake")


def queue_once():
    if not cache.get("queued"):
        cache.set("queued", 1)
        cache.rpush("jobs", "mail")


def queue():
    cache.rpush("jobs", "mail")
    cache.get("queued")
    cache.incr("count")


def consume():
    while cache.blpop("jobs"):
        time.sleep(0.02)  # A crowd queues jobs faster than this, and a run must wait until they are all done.


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        globals()[self.path[1:]]()
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


cache.pipeline().rpush("free", "a", "b", "c").set("waiters", 0).execute()
threading.Thread(target=consume, daemon=True).start()
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
