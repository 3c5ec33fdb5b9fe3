"""Sells one ticket, with its state in Redis. With RACY it sells it twice, and /broken always answers 500."""

import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import create_connection
from urllib.parse import urlsplit

REDIS = urlsplit(os.environ["REDIS_URL"])


def redis(command):
    """Sends one command by hand, since importing a client would double the time that the service takes to start."""
    with create_connection((REDIS.hostname, REDIS.port)) as connection:
        for words in (["AUTH", REDIS.password], command.split()):
            parts = [f"*{len(words)}", *(f"${len(word)}\r\n{word}" for word in words), ""]
            connection.sendall("\r\n".join(parts).encode())
            answer = connection.recv(100)
        return answer


def sell():
    if not os.environ["RACY"]:
        return redis("SETNX sold 1") == b":1\r\n"
    if redis("EXISTS sold") == b":1\r\n":
        return False
    time.sleep(float(os.environ["RACY"]))
    return bool(redis("SET sold 1"))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = 200 if sell() else 409
        self.send_response(500 if self.path == "/broken" else status)
        self.send_header("Content-Length", "0")
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
