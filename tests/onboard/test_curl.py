import random
import subprocess

import pytest

from loadgen.errors import UsageError
from loadgen.onboard import shell
from loadgen.onboard.curl.request import LONGEST_COMMAND, parse_curl

CHROME = r"""curl 'http://localhost:8000/notes?x=1' \
  -H 'content-type: text/plain' \
  -b 'a=1; b=2' \
  --data-raw $'it\'s\u0021\n' \
  --compressed"""
FIREFOX = r"""curl 'http://localhost:8000/notes?x=1' --compressed -X POST -H 'content-type: text/plain' -H 'Cookie: a=1; b=2' --data-raw $'it\'s\041\n'"""  # noqa: E501
SAFARI = r"""curl 'http://localhost:8000/notes?x=1' \
-X 'POST' \
-H 'content-type: text/plain' \
-H 'Cookie: a=1; b=2' \
--data-binary $'it\'s\x21\n'"""


@pytest.mark.parametrize(
    "command",
    [
        *(CHROME, FIREFOX, SAFARI, CHROME.replace("\n", "\r\n") + "\r\n", f"$ {CHROME} | jq"),
        f"#!/bin/sh\n# it's the note\n\n{CHROME}  # twice\n# done\n",
        f"{CHROME} 2>/dev/null",
    ],
)
def test_each_browsers_form_gives_the_same_request(command):
    request = parse_curl(command)
    assert (request.method, request.url, request.body) == ("POST", "http://localhost:8000/notes?x=1", "it's!\n")
    request.headers.pop("Accept-Encoding", None)
    assert request.headers == {"content-type": "text/plain", "Cookie": "a=1; b=2"}


def test_words_are_split_as_bash_splits_them():
    pieces = [
        " ",
        " ",
        "a",
        "é",
        "''",
        "'a \"\\'",
        r'"b \" \\ \$x \q"',
        r"$'\t\'\x41\101\\\q'",
        "\\ ",
        "\\\n",
        "\\;",
        "'\n'",
    ]
    dice = random.Random(1)
    lines = ["x" + "".join(dice.choices(pieces, k=8)) + "x" for _ in range(200)]
    script = "".join(f"printf '%s\\0' {line}; printf '\\1'\n" for line in lines)
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\1")[:-1]
    assert [shell.split(line) for line in lines] == [each.split("\0")[:-1] for each in printed]


def test_curls_own_options():
    request = parse_curl("curl -sSXPUT -u ada:pw --json '{}' --url localhost:1/a#top")
    assert (request.method, request.login, request.url) == ("PUT", "ada:pw", "http://localhost:1/a")
    assert request.header("content-type") == "application/json"
    request = parse_curl("curl -G -d a=1 --data-urlencode 'b=x y&z' 'localhost/a?c=2'")
    assert (request.method, request.url, request.body) == ("GET", "http://localhost/a?c=2&a=1&b=x+y%26z", None)


def test_a_body_comes_from_a_file_except_with_data_raw(tmp_path):
    (tmp_path / "body").write_text("a\nb")
    bodies = [
        parse_curl(f"curl localhost {flag} @{tmp_path}/body").body for flag in ("-d", "--data-binary", "--data-raw")
    ]
    assert bodies == ["ab", "a\nb", f"@{tmp_path}/body"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "not a curl command"),
        ("fetch('/a')", "not a curl command"),
        ('curl ^"http://localhost/^" ^\r\n  -H ^"a: b^"', "Windows form"),
        ('curl "http://localhost/" ^\n  -H "a: b"', "Windows form"),
        ("curl 'localhost", "inside a quote"),
        ("curl localhost/a ;\ncurl localhost/b", "more than one command"),
        ("curl localhost/a\n -d x", "lacks its closing backslash"),
        ('curl localhost -d "$(date)"', "only a shell"),
        ("curl localhost -F a=@/no/such/file", "cannot be read"),
        ("curl localhost -F a=b -d c", "one body"),
        ("curl localhost -F 'a=b;encoder=base64'", "--form-string"),
        ("curl localhost -F a=@b,c", "several parts"),
        ("curl localhost -F a=b -H 'Content-Type: text/plain'", "Leave the Content-Type"),
        ("curl localhost -I -d a", "has no body"),
        ("curl localhost -u ada", "no password"),
        ("curl localhost -b cookies.txt", "cookie file"),
        ("curl localhost -m soon", "number of seconds"),
        ("curl localhost -X 'A B'", "not a method"),
        ("curl localhost --digest", "--digest not recognized"),
        ("curl 'localhost/[1-3]'", "several requests"),
        ("curl 'localhost/{a,b}'", "several requests"),
        ("curl localhost -A $'a\\nb'", "on one line"),
        ("curl localhost --proxy x", "--proxy not recognized"),
        ("curl localhost -H", "requires an argument"),
        ("curl localhost -H $'a: b\\r\\nc: d'", "on one line"),
        ("curl localhost -d $'\\x00'", "NUL"),
        ("curl localhost -d @/no/such/file", "cannot be read"),
        ("curl localhost -d \u2018a=1\u2019", "left single quotation mark"),
        ("curl localhost \u2013d a=1", "en dash"),
        ("curl localhost/a\u00a0-I", "no-break space"),
        ("curl -X POST", "0 URLs"),
        ("curl ftp://localhost", "needs a host"),
        ("curl $BASE/orders", "needs a host"),
        pytest.param("curl " + "a" * LONGEST_COMMAND, "Shorten", id="too long"),
    ],
)
def test_what_cannot_be_read_is_refused_with_a_remedy(command, message):
    with pytest.raises(UsageError, match=message):
        parse_curl(command)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("localhost -k", "-k is not applied"),
        ("localhost --retry 3", "--retry is not applied"),
        ("localhost --http2", "--http2 is not applied"),
        ("localhost -d abc -H 'Content-Length: 9'", "Content-Length header is left out"),
        ("localhost -b a=1 -H 'Cookie: b=2'", "replaces the cookies"),
        ("localhost/{id}", "braces"),
    ],
)
def test_what_is_not_done_as_the_command_says_is_named(options, named):
    (note,) = parse_curl(f"curl {options}").notes
    assert named in note


def test_what_changes_nothing_is_not_named():
    assert parse_curl(r"curl -sSv -o /dev/null 'localhost/\{id\}' -d abc -H 'Content-Length: 3'").notes == []
