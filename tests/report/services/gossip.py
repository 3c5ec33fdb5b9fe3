"""A service that repeats all it is told, in its answers and its log, and adds markup and escape codes."""

import json
import os
import re
import sys
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Gossip(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(0.02)
        told = [self.path, *(value for name, value in self.headers.items() if name.lower() not in ("host", "accept"))]
        told.append(os.environ.get("DATABASE_URL", ""))
        told.append(os.environ.get("SIGNING", ""))
        if sent := self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace"):
            told += re.findall(r"PLANTED\w+", sent)  # With no name beside them.
            told.append("/file?X-Amz-Signature=PLANTEDsigned1 eyJhbGciOiJub25lIn0.PLANTEDjwt.x pwd='PLANTEDlog'")
        print("told", *told, file=sys.stderr, flush=True)
        status, body = 200, json.dumps(told)
        if self.path.startswith("/hostile"):
            status, body = 500, os.environ["HOSTILE"]
            try:
                raise ValueError(f"{body} {told}")
            except ValueError:
                sys.stderr.write(traceback.format_exc())
        self.send_response(status)
        if self.path == "/login":
            self.send_header("Set-Cookie", "sid=PLANTEDsetcookie; HttpOnly")
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def server(port=0):
    ThreadingHTTPServer.request_queue_size = 64
    return ThreadingHTTPServer(("127.0.0.1", port), Gossip)


if __name__ == "__main__":
    server(int(sys.argv[1])).serve_forever()
