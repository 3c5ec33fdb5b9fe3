"""A service whose exports take a lock, and are refused if an edit comes between their two reads."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import redis

cache = redis.Redis.from_url(sys.argv[2])


def edit():
    cache.incr("version")
    return 200


def attempt():
    return 200 if cache.get("version") == cache.get("version") else 409


def leaky():
    if not cache.set("leaky", 1, nx=True, ex=3600):
        return 423
    if (status := attempt()) == 200:
        cache.delete("leaky")
    return status


def limited():
    """Its second try is refused too, but so it is after any serial order."""
    return attempt() if cache.set("limited", 1, nx=True, ex=3600) else 429


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(globals()[self.path[1:]]())
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
