"""A JSON API with sign-up and bearer tokens. Booking oversells, unless a file named `fixed` lies in its folder."""

import json
import os
import re
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

SCHEMA = """
create table if not exists accounts (id serial primary key, email text unique, password text, token text);
create table if not exists events (id serial primary key, title text unique, seats int, open bool default false);
create table if not exists tickets (id serial primary key, event int references events, account int);
"""
idle = []


def answer(db, method, path, body, token):
    def one(sql, *values):
        return (db.execute(sql, values).fetchone() or [None])[0]

    if path == "/signup":
        insert = "insert into accounts (email, password) values (%s, %s) on conflict do nothing returning id"
        number = one(insert, body["email"], body["password"])
        return (201, {"id": number}) if number else (409, {})
    if path == "/login":
        update = "update accounts set token = %s where email = %s and password = %s returning token"
        token = one(update, "t0" + secrets.token_hex(16), body["email"], body["password"])
        return (200, {"access_token": token}) if token else (401, {})
    if not (account := one("select id from accounts where token = %s", token)):
        return 401, {}
    if path == "/events":
        insert = "insert into events (title, seats) values (%s, %s) on conflict do nothing returning id"
        number = one(insert, body["title"], body["seats"])
        return (201, {"id": number}) if number else (409, {})
    event, action = re.fullmatch(r"/events/(\d+)/?(\w*)", path).groups()
    if action == "open":
        return 200, {"id": one("update events set open = true where id = %s returning id", event)}
    lock = " for update" * (method == "POST" and os.path.exists("fixed"))
    if (seats := one("select seats from events where id = %s and open" + lock, event)) is None:
        return 404, {}
    if method == "GET":
        return 200, {"id": int(event), "seats": seats}
    if one("select count(*) from tickets where event = %s", event) >= seats:
        return 409, {}
    return 201, {"id": one("insert into tickets (event, account) values (%s, %s) returning id", event, account)}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            db = idle.pop()
        except IndexError:
            db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
        with db.transaction():
            status, document = answer(db, self.command, self.path, body, token)
        idle.append(db)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(text := json.dumps(document).encode()))
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


with psycopg.connect(os.environ["DATABASE_URL"]) as first:
    first.execute(SCHEMA)
ThreadingHTTPServer.request_queue_size = 100
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
