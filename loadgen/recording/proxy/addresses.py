"""Keeps a client on the proxy, and the proxy on the service."""

import re

from loadgen.recording.exchange import Exchange, Headers, header
from loadgen.recording.proxy.connection import Refused
from loadgen.wire.target import Target

_NAME_THE_PAGE = ("origin", "referer")
_LEAD_ON = ("location", "content-location", "link", "refresh", "hx-redirect", "hx-location")
_ABSOLUTE = re.compile(r"http://([^/?]*)/?(.*)", re.I).fullmatch


class Addresses:
    """Rewrites the addresses in requests and answers.

    The service gets the Host that the client sent, which is the proxy's. So the links that it builds lead back to the
    proxy, and Host agrees with Origin and Referer, as a CSRF check demands. Only a Host that the scenario sets replaces
    it, and those two then change with it.
    """

    def __init__(self, target: Target, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._defaults = [(name, value.encode().decode("latin-1")) for name, value in target.headers.items()]
        self._host = header(self._defaults, "host")
        proxy, service = ([f"127.0.0.1:{each}", f"localhost:{each}"] for each in (port, target.port))
        service.append(target.authority)
        self._ours = {*proxy, *service}
        self._proxy, self._service = _any_origin(proxy), _any_origin([*service, *filter(None, [self._host])])
        self._service_port = f":{target.port}/".encode()

    def to_service(self, exchange: Exchange) -> None:
        """Rewrites the request for the service, adding the scenario's headers where the client sent none."""
        if not exchange.target.startswith("/") and (exchange.method, exchange.target) != ("OPTIONS", "*"):
            absolute = _ABSOLUTE(exchange.target)
            if not absolute or absolute[1].lower() not in self._ours:
                raise Refused(403, "it was for another host. Give the proxy's address as the base URL, not as a proxy")
            exchange.target = f"/{absolute[2]}"
        if self._host:
            exchange.headers = [
                (name, self._proxy.sub(f"http://{self._host}", value) if name.lower() in _NAME_THE_PAGE else value)
                for name, value in exchange.headers
                if name.lower() != "host"
            ]
        if self._defaults:
            sent = {name.lower() for name, _ in exchange.headers}
            exchange.headers += [pair for pair in self._defaults if pair[0].lower() not in sent]

    def to_client(self, headers: Headers) -> Headers:
        """Points redirects and links at the proxy, since a service that was told its own address uses that."""
        return [
            (name, self._service.sub(self.url, value) if name.lower() in _LEAD_ON else value) for name, value in headers
        ]

    def leads_past_proxy(self, answer: bytes) -> bool:
        return self._service_port in answer and bool(self._service.search(answer.decode("latin-1")))


def _any_origin(authorities: list[str]) -> re.Pattern[str]:
    return re.compile(rf"http://(?:{'|'.join(map(re.escape, authorities))})(?![\w.:@-])", re.I)
