"""Provides what the benchmarks of the generator share: a core for each side, and nginx to send to."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from loadgen.machine.needs import free_port, raise_open_files

LOADGEN = [sys.executable, "-m", "loadgen"]
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 16384; }}
http {{
    access_log off; keepalive_requests 1000000000; keepalive_timeout 600;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        location / {{ return 200 "ok"; }}
        location /login {{
            add_header Set-Cookie "session=$request_id; Path=/; HttpOnly";
            return 200 '{{"access_token":"t$request_id"}}';
        }}
        location /orders {{
            default_type application/json;
            return 201 '{{"id":12345,"status":"created","total":"19.90","items":[{{"sku":"A-1","quantity":2}}]}}';
        }}
        location /status {{ stub_status; }}
    }}
}}
"""


def pinned(side: str, command: Sequence[object]) -> list[str]:
    """Pins a command, with all its processes, to the "server"'s core or the "generator"'s."""
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("This benchmark gives each side a core of its own, so it needs Linux and two cores.")
    return ["taskset", "--cpu-list", str(cores[1 if side == "generator" else 0]), *map(str, command)]


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    raise_open_files(10_000)
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@contextlib.contextmanager
def nginx(folder: Path) -> Iterator[str]:
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=port))
    with subprocess.Popen(pinned("server", ["nginx", "-p", folder, "-e", "stderr", "-c", "nginx.conf"])) as server:
        try:
            wait_for_port(server, port)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def wait_for_port(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)


def output(command: Sequence[object]) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if not done.stdout:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def result(*arguments: object, pin: bool = False) -> Any:
    """Runs a loadgen command, and returns its result.json."""
    with tempfile.TemporaryDirectory() as out:
        command = [*LOADGEN, *arguments, "--json", "--out", out]
        return json.loads(output(pinned("generator", command) if pin else command))
