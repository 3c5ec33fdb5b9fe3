import io

import pytest
from werkzeug.wrappers import Request

from loadgen.wire.request import RequestEncoder
from loadgen.wire.target import Target
from tests.wire.answers import answer, received


def encoder(url="http://service", headers=None, learn=list):
    return RequestEncoder(Target.of(url, "127.0.0.1", headers or {}), learn)


def encode(method="POST", path="/", json=None, data=None, files=None, own=None, headers=None, cookies=None, by=None):
    head, body = (by or encoder()).encode(method, path, json, data, own or {}, headers, cookies or {}, files)
    return head.split(b"\r\n")[1:-2], body


def header(lines, name):
    return [line.partition(b": ")[2] for line in lines if line.lower().startswith(name + b":")]


def as_a_server_reads(**options):
    lines, body = encode(**options)
    (kind,) = header(lines, b"content-type")
    return Request.from_values(method="POST", data=body, content_type=kind.decode())


def test_an_upload_with_other_fields(tmp_path):
    (tmp_path / "on-disk.csv").write_bytes(b"a,b")
    opened = io.BytesIO(b"opened")
    files = {
        "photo": ("naïve.png", bytes(range(256))),
        "typed": ("a.bin", "text", "x/y"),
        "path": tmp_path / "on-disk.csv",
        "opened": ("o", opened),
    }
    for _ in range(2):
        read = as_a_server_reads(files=files, data={"n": 1, "tag": ["a", "é"]}, own={"Content-Type": "text/json"})
        assert read.form.to_dict(flat=False) == {"n": ["1"], "tag": ["a", "é"]}
        assert {name: (file.filename, file.content_type, file.read()) for name, file in read.files.items()} == {
            "photo": ("naïve.png", "image/png", bytes(range(256))),
            "typed": ("a.bin", "x/y", b"text"),
            "path": ("on-disk.csv", "text/csv", b"a,b"),
            "opened": ("o", "application/octet-stream", b"opened"),
        }


def test_parts_keep_their_order_and_a_name_cannot_break_out():
    files = [("f", ('a"\r\nX: y', b"1", None)), ("note", (None, "2")), ("f", ("b.txt", b"3"))]
    lines, body = encode(files=files, headers={"content-type": "multipart/mixed; boundary=B"})
    assert header(lines, b"content-type") == [b"multipart/mixed; boundary=B"]
    assert body == (
        b'--B\r\nContent-Disposition: form-data; name="f"; filename="a%22%0D%0AX: y"\r\n\r\n1\r\n'
        b'--B\r\nContent-Disposition: form-data; name="note"\r\n\r\n2\r\n'
        b'--B\r\nContent-Disposition: form-data; name="f"; filename="b.txt"\r\nContent-Type: text/plain\r\n\r\n3\r\n'
        b"--B--\r\n"
    )
    assert as_a_server_reads(files=files, headers={"Content-Type": "multipart/form-data"}).form["note"] == "2"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"files": {"f": ("a", 5)}}, "gives 'f' a int"),
        ({"files": {"f": (b"content", "a.txt")}}, "wrong entry for 'f'"),
        ({"files": {"f": ("a", b"", "a/b\r\nX: y")}}, "one line of text"),
        ({"files": {"f": b""}, "json": {}}, "json= or files="),
        ({"files": {"f": b""}, "data": "a=1"}, "other fields"),
        ({"data": 5}, "use json="),
        ({"headers": {"X": b"a\r\nY: b"}}, "line break"),
        ({"headers": [("X", ["fine", "a\nb"])]}, "line break"),
        ({"method": "GET / HTTP/1.1\r\n"}, "cannot be a method"),
    ],
)
def test_a_wrong_call_says_what_to_give(options, words):
    with pytest.raises(ValueError, match=words):
        encode(**options)


def test_headers_repeat_hold_bytes_and_can_be_left_out():
    headers = [("X-A", "1"), ("x-a", b"\xff"), ("X-B", ["2", 3]), ("user-agent", None), ("Content-Type", None)]
    lines, _ = encode(json={}, own={"X-A": "standing", "Accept": None}, headers=headers)
    assert lines == [b"Host: service", b"X-A: 1", b"x-a: \xff", b"X-B: 2", b"X-B: 3", b"Content-Length: 2"]


def test_a_change_to_the_standing_headers_is_seen():
    by, own = encoder(), {"X": ["1"]}
    encode(by=by, own=own)
    own["X"].append("2")
    assert header(encode(by=by, own=own)[0], b"x") == [b"1", b"2"]


def test_a_credential_in_bytes_is_learnt():
    learnt = set()
    encode(by=encoder(learn=learnt.update), headers={"Authorization": b"Bearer planted-token"})
    assert "planted-token" in learnt


def test_pairs_make_a_form_or_a_query():
    lines, body = encode(data=[("b", "1"), ["a", "x y"], ("b", 2)])
    assert (header(lines, b"content-type"), body) == ([b"application/x-www-form-urlencoded"], b"b=1&a=x+y&b=2")
    assert list(encode(data=[b"ab", "c"])[1]) == [b"2\r\nab\r\n", b"1\r\nc\r\n", b"0\r\n\r\n"]
    assert encoder().path("/p?z=0", [("b", 1), ("a", None), ("b", 2)]) == "/p?z=0&b=1&b=2"


def test_a_path_in_bytes_goes_as_it_is():
    assert (encoder().path(b'/a?q={"b"}', None), encoder().path("/a?q={b}", None)) == ('/a?q={"b"}', "/a?q=%7Bb%7D")
    with pytest.raises(ValueError, match="visible ASCII"):
        encoder().path(b"/a HTTP/1.1\r\n", None)


def test_only_a_method_that_expects_a_body_states_an_empty_one():
    stated = [method for method in ("GET", "HEAD", "DELETE", "POST", "PUT") if len(encode(method)[0]) == 4]
    assert stated == ["POST", "PUT"]


def test_a_requests_cookie_header_wins_over_the_jar_and_a_standing_one_does_not():
    jar = {"session": "jar", "other": "1"}
    assert header(encode(cookies=jar, headers={"cookie": "session=mine"})[0], b"cookie") == [b"session=mine; other=1"]
    standing = {"Cookie": "theme=dark; session=old"}
    assert header(encode(cookies=jar, own=standing)[0], b"cookie") == [b"theme=dark; session=jar; other=1"]
    assert header(encode(cookies=jar, headers={"Cookie": None})[0], b"cookie") == []


def test_cookies_go_only_to_their_paths():
    by, cookies = encoder("http://service/app"), {}

    def setting(*cookies):
        return received(answer(headers="".join(f"Set-Cookie: {cookie}\r\n" for cookie in cookies)))

    def sent(path):
        return b"".join(header(encode(path=path, by=by, cookies=cookies)[0], b"cookie")).decode()

    by.take_cookies(setting("s=root; Path=/", "s=admin; path=/app/admin", "near=1"), "/app/auth/login?to=/a/b", cookies)
    assert cookies == {"s": "admin", "near": "1"}
    assert [sent(path) for path in ("/", "/admin?x", "/admin/users", "/administer", "/auth/out")] == [
        "s=root",
        "s=admin; s=root",
        "s=admin; s=root",
        "s=root",
        "near=1; s=root",
    ]
    by.take_cookies(setting("s=; Path=/app/admin; Max-Age=0", "near=; Path=/; Max-Age=-1"), "/app/", cookies)
    assert (cookies, sent("/admin")) == ({"s": "root", "near": "1"}, "s=root")
    cookies["near"] = "the task's"
    assert sent("/") == "s=root; near=the task's"
    cookies.clear()
    assert sent("/auth/out") == ""


def test_a_requests_own_header_is_added_once_and_only_to_that_request():
    by, own = encoder(), {"Authorization": "standing"}
    for extra, key, authorization in [
        ({"Idempotency-Key": "1"}, [b"1"], b"standing"),
        ({"Idempotency-Key": "2", "authorization": "own"}, [b"2"], b"own"),
        ({"Content-Length": "99"}, [], b"standing"),
        (None, [], b"standing"),
    ]:
        lines, _ = encode(by=by, own=own, headers=extra, json=1)
        found = [header(lines, name) for name in (b"idempotency-key", b"authorization", b"content-length")]
        assert found == [key, [authorization], [b"1"]]
