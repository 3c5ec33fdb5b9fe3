"""A smoke test of tickets.py."""

import json
import os
import urllib.request


def post(path, token=None, **body):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    request = urllib.request.Request(os.environ["LOADGEN_URL"] + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))


post("/signup", email="ada@example.com", password="correct-horse-9")
token = post("/login", email="ada@example.com", password="correct-horse-9")["access_token"]
post("/events", token, title="Never opened", seats=2)
event = post("/events", token, title="Recital", seats=1)["id"]
post(f"/events/{event}/open", token)
post(f"/events/{event}/book", token)
