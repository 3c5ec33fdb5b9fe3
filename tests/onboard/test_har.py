import base64
import gzip

import pytest

from loadgen.errors import UsageError
from loadgen.recording.har import format as har_format
from loadgen.recording.har.reader import read_har
from loadgen.recording.links.fields import RequestFields, Upload
from tests.onboard.recorded import entry, har

PAGE = {"mimeType": "text/html", "text": "<p>Café"}
FORM = "application/x-www-form-urlencoded"


def test_only_what_the_service_answered_is_kept(tmp_path):
    path = har(
        tmp_path,
        entry("POST https://api.shop.test/orders?a=1#top", 201, headers={":path": "/orders", "x-a": "1"}, second=3),
        entry("GET https://shop.test/", content=PAGE, second=1),
        entry("GET https://shop.test/app.4f2a.js"),
        entry("GET https://shop.test/thumbnail/7", content={"mimeType": "image/webp"}),
        entry("GET https://api.shop.test/cart", _fromCache="disk"),
        entry("GET https://api.shop.test/blocked", 0, time=None),
        entry("GET http://api.shop.test/", 307, gives={"Non-Authoritative-Reason": "HSTS"}),
        entry("OPTIONS https://api.shop.test/orders", 204),
        entry("GET data:image/png;base64,AAAA"),
        entry("GET wss://api.shop.test/live", 101),
        *[entry("POST https://analytics.test/collect", 204, second=2)] * 5,
        encoding="utf-8-sig",
    )
    read = read_har(path)
    assert (read.origin, read.other_hosts) == ("https://api.shop.test", ["analytics.test", "shop.test"])
    assert [(each.method, each.target, each.headers) for each in read.exchanges] == [
        ("POST", "/orders?a=1", [("x-a", "1")])
    ]
    assert read.left_out == {
        "static": 2,
        "from the cache": 1,
        "unanswered": 2,
        "preflight": 1,
        "not HTTP": 2,
        "to other hosts": 6,
    }
    assert read_har(path, "shop.test").exchanges[0].answer == "<p>Café".encode()
    with pytest.raises(UsageError, match=r"no request to shop\.example.*3 hosts: shop\.test, analytics"):
        read_har(path, "shop.example")


def test_bodies_in_each_form_that_browsers_save(tmp_path):
    emptied = (
        '--b\r\nContent-Disposition: form-data; name="title"\r\n\r\nCät\r\n'
        '--b\r\nContent-Disposition: form-data; name="photo"; filename="cat.png"\r\nContent-Type: image/png\r\n\r\n\r\n'
        "--b--\r\n"
    )
    upload = [{"name": "title", "value": "Cät"}, {"name": "photo", "fileName": "cat.png", "contentType": "image/png"}]
    posts = [
        {"mimeType": FORM, "params": [{"name": "to", "value": "a%40b+c"}]},
        {"mimeType": FORM, "params": [{"name": "to", "value": "a@b c"}]},
        {"mimeType": FORM, "text": "to=a%40b+c", "params": []},
        {"mimeType": "multipart/form-data; boundary=b", "text": emptied},
        {"mimeType": "multipart/form-data; boundary=b", "params": upload},
    ]
    answers = [base64.b64encode(b'{"id": 7}').decode(), '{"id": 7}', "cut in \ud83d"]
    path = har(
        tmp_path,
        *(entry("POST http://a.test/", post=post) for post in posts),
        *(entry("GET http://a.test/", content={"text": each, "encoding": "base64"}, second=2.5) for each in answers),
    )
    exchanges = read_har(path).exchanges
    assert [RequestFields(each).form for each in exchanges[:3]] == [[("to", "a@b c")]] * 3
    assert [RequestFields(each).form for each in exchanges[3:5]] == [
        [("title", "Cät"), ("photo", Upload("cat.png", "image/png", b""))]
    ] * 2
    assert [each.answer for each in exchanges[5:]] == [b'{"id": 7}', b'{"id": 7}', b"cut in ?"]
    assert (exchanges[5].sent_s, exchanges[5].latency_s) == (2.5, 0.02)


def test_cookies_that_firefox_joins_are_split_and_an_export_without_any_is_noticed(tmp_path):
    read = read_har(har(tmp_path, entry("GET http://a.test/", gives={"set-cookie": "a=1; Path=/\nb=2"})))
    assert read.exchanges[0].answer_headers == [("set-cookie", "a=1; Path=/"), ("set-cookie", "b=2")]
    assert not read.sanitised
    assert read_har(har(tmp_path, entry("GET http://a.test/"))).sanitised


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b'{"log": {"entries": [{"request": {"url": "htt', "cut short"),
        (b"<html>", "not JSON at line 1, column 1"),
        (b'{"log": "\xe9"}', "not UTF-8"),
        (gzip.compress(b"{}"), "compressed"),
        (b'{"info": {}, "item": []}', "not a HAR file: .*`log`"),
        (b'{"log": {"entries": [{"request": {}}]}}', r"`method` - at `\$.log.entries\[0\].request`"),
        (b'{"log": {"entries": [{"request": {"method": "GET", "url": "http://[x"}}]}}', "IPv6"),
        (b'{"log": {"entries": []}}', "no request that a service answered"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * 200_001, "is over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_gets_its_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(har_format, "LARGEST_BYTES", 200_000)
    (path := tmp_path / "visit.har").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_har(path)
