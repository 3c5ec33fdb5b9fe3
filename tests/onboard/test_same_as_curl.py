"""Sends each command through curl, through the task that `init` writes, and as `burst` reads it, to one server."""

import email
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import msgspec
import pytest
import typer

from loadgen.cli import burst
from loadgen.cli.commands import make_app
from loadgen.onboard import shell
from loadgen.onboard.curl.options import read_options
from loadgen.onboard.curl.request import parse_curl
from loadgen.onboard.draft.from_curl import draft
from loadgen.onboard.draft.service import Preparation

FILES = {
    "lines.txt": b"a=1\r\n&b=2\n",
    "order.json": b'{\n  "b": 1.10,\n  "a": "\xc3\xa9"\n}\n',
    "photo.PNG": bytes(range(256)),
    "notes": b"{user}\n",
    "long.csv": b"a,b\n" * 5000,
    "headers.txt": b"X-One: 1\r\n\r\nX-Two: 2\n",
}
# The values of the credentials below, under the names that init gives them.
ENVIRONMENT = {
    "APP_COOKIE": "a=1; b=2",
    "APP_LOGIN": "ada:p@ss:é",
    "APP_TOKEN": "t0ken-t0ken",
    "APP_PASSWORD": "p%40ss",
    "NOTE": "x&y z",
}
COMMANDS = {
    "plain": "URL",
    "chrome": r"""'URL?f\[a\]=1&q=\{%22b%22:\[2\]\}|^' \
  -H 'accept: */*' \
  -H 'accept-language: en-GB,en;q=0.9' \
  -H 'cache-control: no-cache' \
  -H 'content-type: application/json' \
  -b 'a=1; b=2' \
  -H 'origin: ORIGIN' \
  -H 'referer: ORIGIN/cart?step=2' \
  -H 'sec-ch-ua: "Chromium";v="130", "Not?A_Brand";v="99"' \
  -H 'user-agent: Mozilla/5.0 (X11; Linux x86_64)' \
  --data-raw $'{"note":"it\'s here\u0021\\n","n":1}'""",
    "chrome upload": r"""URL -H 'content-type: multipart/form-data; boundary=--W' """
    r"""--data-raw $'----W\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n----W--\r\n'""",
    "firefox": r"""'URL?a[]=1&b[0]=2' --globoff --compressed -X POST -H 'User-Agent: Mozilla/5.0' -H 'TE: trailers' """
    r"""-H 'Accept-Encoding: gzip, deflate, br, zstd' -H 'Connection: keep-alive' -H 'Cookie: a=1; b=2' """
    r"""--data-raw $'a=\041\303\251'""",
    "postman": """--location --request PUT 'URL' \\\n--header 'Content-Type: application/json' \\\n"""
    """--data '{\n    "b": 1,\n    "a": 2\n}'""",
    "postman form": r"""--location 'URL' --form 'a="x;\"y\""' --form 'f=@"photo.PNG"'""",
    "swagger form": "-X 'POST' URL -H 'Content-Type: multipart/form-data' -F 'f=@photo.PNG;type=image/webp'",
    "conditional": """URL -H 'If-None-Match: W/"1"' -H 'If-Modified-Since: Sat, 01 Jan 2000 00:00:00 GMT'""",
    "agent and referer": "URL -A 'app/1.0 (x)' -e 'http://example.com/a?b=1;auto'",
    "no agent": "URL -A ''",
    "header over option": "URL -H 'user-agent: kept' -A lost -H 'Cookie: a=1; b=2' -b c=3",
    "login": "URL -u 'ada:p@ss:é'",
    "bearer": "URL --oauth2-bearer t0ken-t0ken",
    "repeated headers": "URL -H 'X-A: 1' -H 'X-B: é' -H 'x-a: 2' -H 'X-A: 1'",
    "removed headers": "URL -H 'Accept:' -H 'User-Agent:' -H 'Content-Type:' -d a=1",
    "empty header": "URL -H 'X-Empty;' -H 'X-Gone:'",
    "host": "URL -H 'Host: shop.example'",
    "headers from a file": "URL -H @headers.txt",
    "repeated data": "URL -d b=1 -d a=2 --data-raw @c --data-urlencode 'd=x y' -d b=3",
    "form": "URL -d 'b=1&b=2&a=x+y'",
    "form in another order": "URL -d 'b=1&a=2&b=3'",
    "form as typed": "URL -d 'email=a@b.c&x=%2f%20&flag&password=p%40ss'",
    "empty data": "URL -d ''",
    "data like a flag": "URL -d -n",
    "data from a file": "URL -d @lines.txt",
    "file as it is": "URL --data-binary @order.json",
    "binary file": "URL --data-binary @photo.PNG -H 'Content-Type: image/png'",
    "long file": "URL --data-binary @long.csv",
    "not utf-8": r"URL --data-raw $'a=\xff'",
    "urlencode": "URL --data-urlencode 'a=é&=+~*' --data-urlencode '=b c' --data-urlencode 'd e' "
    "--data-urlencode f@lines.txt --data-urlencode @order.json",
    "variable": 'URL --data-urlencode "a=$NOTE" -H "X-Note: ${NOTE}"',
    "variable in text": 'URL --data-urlencode "a=$NOTE" -d "b=$NOTE"',
    "json": """URL --json '{"b":[1,2.5,null],"a":"é"}'""",
    "json as typed": r"""URL --json '{"b": 1.10, "b": 1e3, "a":"\u00e9\/"}'""",
    "json in pieces": """URL --json '{"a":' --json '"b"}' -H 'Accept: text/plain'""",
    "json from a file": "URL --json @order.json",
    "json called a form": """URL --data-raw '{"a":1}'""",
    "get": "-G 'URL?z=0' -d b=1 --data-urlencode 'a=x y&z'",
    "query as typed": "'URL?b=%2f&a=x%20y&b&c=a,b:c#top'",
    "empty query": "'URL?'",
    "url-query": "URL --url-query 'a=x y' --url-query +b=%20",
    "dots": "URL/a/../b/.//c/..",
    "dots kept": "--path-as-is URL/a/../b",
    "head": "-I URL",
    "options": "-sSXOPTIONS --url URL",
    "delete with a body": "-X DELETE URL -d a=1",
    "post without a body": "-X POST URL",
    "range": "URL -r 0-9",
    "compressed": "URL --compressed",
    "redirect": "URL/302 -d a=1",
    "followed": "-L URL/302 -d a=1 -H 'X-A: 1'",
    "followed with its body": "-L URL/307 -d a=1",
    "multipart": "URL -F b=1 -F f=@photo.PNG -F a=é -F f=@notes -F 't=<lines.txt' -F 'l=@lines.txt'",
    "multipart settings": """URL -F 'f=@notes;filename=a b.pdf' -F 'j={"a":1};type=application/json' """
    """-F 'g=@notes;type=text/plain; charset=utf-8;filename="x;y"' -F 'h=text;filename=h' -F e=""",
    "form-string": "URL --form-string 'a=@b;type=c' -F 'b= x '",
    "upload": "-T photo.PNG URL",
    "upload to a folder": "-T notes URL/",
}
SCENARIO = """
import json, msgspec
from loadgen import Burst, Scenario, Service
from loadgen.scenario.burst_call import BurstCall

origin, drafts, calls = json.load(open("cases.json"))
scenario = Scenario("all", service=Service(url=origin), load=Burst(users=1, rounds=1))

@scenario.task
def everything(user):
    for source in drafts:
        names = {"__file__": __file__}
        exec(source, names)
        names["scenario"].tasks[0].function(user)
    for text in calls:
        call = msgspec.json.decode(text, type=BurstCall)
        user.headers = call.standing_headers()
        user.request(**call.arguments({}))
    open("finished", "w").close()
"""


class Recorder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.record

    def record(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.requestline, self.headers.items(), body))
        redirect = re.search(r"/(30\d)$", self.path)
        self.send_response_only(int(redirect[1]) if redirect else 200)
        self.send_header("Location", "landed")
        self.send_header("Content-Length", "0")
        self.end_headers()


def comparable(line, headers, body):
    """Without the client's own name, its random boundary, and the order of headers that have different names."""
    kind = next((value for name, value in headers if name.lower() == "content-type"), "")
    boundary = email.message_from_string(f"Content-Type: {kind}").get_boundary()
    kept = []
    for name, value in sorted(((name.lower(), value) for name, value in headers), key=lambda pair: pair[0]):
        if name == "user-agent":
            value = re.sub(r"^(curl/[\d.]+|loadgen)$", "the client", value)
        elif name == "accept-encoding" and value.startswith("deflate, gzip"):
            value = "what the client was built to decode"
        # The length is borne out by the body, which was read by it. To wait for a 100 would split a burst.
        if name not in ("content-length", "expect"):
            kept.append((name, value.replace(boundary, "BOUNDARY") if boundary else value))
    return line, kept, body.replace(boundary.encode(), b"BOUNDARY") if boundary else body


def read_by_burst(words):
    """What `loadgen burst WORDS` would hand to its scenario."""
    command = typer.main.get_command(make_app()).commands["burst"]
    given = command.make_context("burst", words).params
    options = list(read_options(given["curl_word"] or ()))
    return msgspec.json.encode(burst.read_call(given["url"], options, 30, None)[0]).decode()


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """The requests that arrived, by sender and command."""
    folder = tmp_path_factory.mktemp("curl")
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server, pytest.MonkeyPatch.context() as patch:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        patch.chdir(folder)
        try:
            send_all(f"http://127.0.0.1:{server.server_port}", folder)
        finally:
            server.shutdown()
    found = {}
    for line, headers, body in server.seen:
        if sent := re.match(r"\S+ /(\w+)/(\d+)", line):
            key = sent[1], list(COMMANDS)[int(sent[2])]
            found.setdefault(key, []).append(comparable(line.replace(f"/{sent[1]}/", "/", 1), headers, body))
    return found


def send_all(origin, folder):
    def commands(sender):
        return [
            text.replace("URL", f"{origin}/{sender}/{index}/a").replace("ORIGIN", origin)
            for index, text in enumerate(COMMANDS.values())
        ]

    env = os.environ | ENVIRONMENT | {"LC_ALL": "C.UTF-8"}
    script = "".join(f"curl -q --noproxy '*' -sS -m 20 {each}\n" for each in commands("curl"))
    subprocess.run(["bash", "-ec", script], env=env, check=True, stdout=subprocess.DEVNULL)
    drafts = [draft("app", parse_curl(f"curl {each}"), None, Path(), Preparation()).source for each in commands("init")]
    words = [shell.split(each) for each in commands("burst")]
    calls = [read_by_burst([word.replace(shell.variable("NOTE"), env["NOTE"]) for word in each]) for each in words]
    (folder / "cases.json").write_text(json.dumps([origin, drafts, calls]))
    (folder / "all.py").write_text(SCENARIO)
    done = subprocess.run([sys.executable, "-m", "loadgen", "run", "all.py"], env=env, capture_output=True, text=True)
    assert (folder / "finished").exists(), done.stdout + done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_init_and_burst_send_what_curl_sends(seen, command):
    assert seen["init", command] == seen["curl", command]
    assert seen["burst", command] == seen["curl", command]
