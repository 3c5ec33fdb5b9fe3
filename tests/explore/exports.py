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


def page(user, is_shared):
    """It ends in the user's name, which goes through a scratch key."""
    cache.set(key := "scratch" if is_shared else f"scratch-{user}", user)
    return b"<p>A line</p>\n" * 5000 + cache.get(key)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        is_page = self.path.endswith("page")
        body = page(self.headers["User"], is_shared=self.path == "/page") if is_page else b""
        self.send_response(200 if is_page else globals()[self.path[1:]]())
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
