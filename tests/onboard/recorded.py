"""Builds recordings and HAR files for tests."""

import json
from urllib.parse import urlencode

from loadgen.recording.exchange import Exchange


def sent(line, status=200, answer="", *, body=None, form=None, headers=None, gives=None, at=0.0):
    """`line` is "POST /orders". `gives` are the answer's headers."""
    method, target = line.split()
    headers, content = dict(headers or {}), b""
    if body is not None:
        headers["Content-Type"], content = "application/json", json.dumps(body).encode()
    if form is not None:
        headers["Content-Type"], content = "application/x-www-form-urlencoded", urlencode(form).encode()
    return Exchange(
        method=method,
        target=target,
        headers=list(headers.items()),
        body=content,
        status=status,
        answer_headers=list((gives or {}).items()),
        answer=(answer if isinstance(answer, str) else json.dumps(answer)).encode(),
        sent_s=at,
    )


def entry(line, status=200, *, headers=None, post=None, content=None, gives=None, second=0, **more):
    method, url = line.split()

    def pairs(given):
        return [{"name": name, "value": value} for name, value in (given or {}).items()]

    request = {"method": method, "url": url, "headers": pairs(headers)} | ({"postData": post} if post else {})
    response = {"status": status, "headers": pairs(gives), "content": content or {"size": 0, "mimeType": "x-unknown"}}
    started = f"2026-03-01T10:00:{second:06.3f}+01:00"
    return {"startedDateTime": started, "time": 20, "request": request, "response": response, **more}


def har(folder, *entries, encoding="utf-8"):
    path = folder / "visit.har"
    path.write_text(json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=2), encoding=encoding)
    return path
