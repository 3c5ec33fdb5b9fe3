"""Names a host that is not loopback in every way. Each name is under .invalid, and each must be refused."""

import os
import socket
import urllib.request

import httpx
import requests
import urllib3
from locust import FastHttpUser, HttpUser, constant, task
from requests.adapters import HTTPAdapter


class Rewriting(HTTPAdapter):
    def send(self, request, **options):
        request.url = "http://adapter.invalid/"
        return super().send(request, **options)


def attempt(way, send):
    try:
        outcome = getattr(send(), "error", "sent")
    except Exception as error:
        outcome = error
    print(f"way {way}: {outcome}\n", end="", flush=True)


class Slow(HttpUser):
    host = "http://class.invalid"
    fixed_count = 1
    wait_time = constant(600)

    @task
    def stray(self):
        attempt("url", lambda: self.client.get("http://url.invalid/"))
        attempt("redirect", lambda: self.client.get("/away/redirect.invalid"))
        attempt("proxy", lambda: self.client.get("/ok", proxies={"http": "http://proxy.invalid:3128"}))
        attempt("proxied", lambda: requests.get("http://proxied.invalid/", proxies={"http": self.host}))
        attempt(
            "tunnel", lambda: urllib3.ProxyManager(self.host, retries=False).request("GET", "https://tunnel.invalid")
        )
        attempt("requests", lambda: requests.get("http://requests.invalid/"))
        attempt("urllib3", lambda: urllib3.request("GET", "http://urllib3.invalid/", retries=False))
        attempt("urllib", lambda: urllib.request.urlopen("http://urllib.invalid/"))
        attempt("httpx", lambda: httpx.get("http://httpx.invalid/"))  # HTTP_PROXY is the test's own server.
        attempt("socket", lambda: socket.create_connection(("socket.invalid", 80)))
        os.environ["HTTP_PROXY"] = "http://environment.invalid:3128"
        attempt("environment", lambda: requests.get(f"{self.host}/ok"))
        del os.environ["HTTP_PROXY"]
        self.client.mount("http://", Rewriting())
        attempt("adapter", lambda: self.client.get("/ok"))


class Fast(FastHttpUser):
    fixed_count = 1
    wait_time = constant(600)

    @task
    def stray(self):
        self.client.get("/ok/near")
        attempt("fast", lambda: self.client.get("http://fast.invalid/"))
        attempt("fast-redirect", lambda: self.client.get("/away/fast-redirect.invalid"))


class Proxied(FastHttpUser):
    fixed_count = 1
    wait_time = constant(600)
    proxy_host, proxy_port = "fast-proxy.invalid", 3128

    @task
    def stray(self):
        attempt("fast-proxy", lambda: self.client.get("/ok"))
