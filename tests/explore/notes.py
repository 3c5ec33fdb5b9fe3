"""A service with no store. Its state is in its memory, in a file, or in a server that the scenario does not name."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

lock = threading.Lock() if os.environ.get("VARIANT") == "locked" else nullcontext()
counts = {"hits": 0}


def hit():
    with lock:
        hits = counts["hits"]
        time.sleep(0.02)
        counts["hits"] = hits + 1


def hits():
    return counts


def save():
    Path(os.environ["DATA"], "notes.json").write_text(str(time.time_ns()))


def log():
    with open(Path(os.environ["DATA"], "audit.txt"), "a") as file:
        file.write(f"{time.time_ns()}\n")


def index():
    with socket.create_connection(("127.0.0.1", int(os.environ["SEARCH"]))) as search:
        search.sendall(b"a note")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.dumps(globals().get(self.path[1:], dict)()).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
