"""Keeps a locustfile away from hosts that the user did not name, whichever client it uses.

The guard stands at Python's sockets, where every client ends up, and refuses a name before it is looked up.
"""

import os
import re
import socket
import sys
from collections.abc import Callable, Collection
from typing import Any

import gevent
from gevent.resolver.thread import Resolver

from loadgen.errors import UsageError
from loadgen.machine.hosts import hosts_of, is_loopback, require_allowed

_LOOK_UPS = frozenset({"socket.getaddrinfo", "socket.gethostbyname"})
_SENDS = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})
_THIS_MACHINE = frozenset({"", "0.0.0.0", "::"})
_TO_A_PROXY = re.compile(rb"(?:CONNECT |[A-Z]+ https?://)([^\s/]+)\S* HTTP/1\.[01]\r\n")


class HostRefused(PermissionError):
    """The guard refused a host. It is an OSError, so that a client cleans up as after any failure to connect."""


class HostGuard:
    """Refuses hosts that are not allowed. It lasts as long as the process, since Python cannot remove an audit hook."""

    def __init__(self, allowed: Collection[str], on_refusal: Callable[[str], None]) -> None:
        self.allowed, self._on_refusal = allowed, on_refusal
        self._addresses: set[str] = set()

    def install(self) -> None:
        sys.addaudithook(self._audit)
        hub: Any = gevent.get_hub()
        hub.resolver = _ReportingResolver(self._on_resolved)
        _forget_local_proxies()

    def vet(self, host: str) -> None:
        if host in self._addresses or host in _THIS_MACHINE:
            return
        try:
            require_allowed(host, self.allowed)
        except UsageError as refusal:
            self._on_refusal(str(refusal))
            raise HostRefused(str(refusal)) from None

    def vet_url(self, url: str) -> None:
        """Checks the hosts of a URL, since a request through a proxy never names its host to a socket."""
        for host in hosts_of(url):
            self.vet(host)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _LOOK_UPS:
            # Libraries look up the machine's own name to label what they log.
            if arguments[0] and (host := os.fsdecode(arguments[0])) != socket.gethostname():
                self.vet(host)
        elif event in _SENDS:
            sock, address = arguments
            if address and sock.family in (socket.AF_INET, socket.AF_INET6):
                self.vet(os.fsdecode(address[0]))
        elif event == "http.client.send":
            data = arguments[1]
            if isinstance(data, bytes) and (proxied := _TO_A_PROXY.match(data)):
                self.vet_url(f"http://{proxied[1].decode('latin-1')}")

    def _on_resolved(self, host: str, addresses: list[str]) -> None:
        """A socket is given an address, so the addresses of an allowed name are allowed too."""
        if host.lower() in map(str.lower, self.allowed):
            self._addresses.update(addresses)


class _ReportingResolver(Resolver):
    def __init__(self, tell: Callable[[str, list[str]], None]) -> None:
        super().__init__()
        self._tell = tell

    def getaddrinfo(self, host: Any, *arguments: Any, **options: Any) -> Any:
        found = super().getaddrinfo(host, *arguments, **options)
        self._tell(os.fsdecode(host or ""), [str(each[4][0]) for each in found])
        return found

    def gethostbyname(self, host: Any, *arguments: Any) -> Any:
        found = super().gethostbyname(host, *arguments)
        self._tell(os.fsdecode(host), [found])
        return found


def _forget_local_proxies() -> None:
    """Unsets the proxies on loopback, which would pass the guard and carry a request anywhere."""
    for name, value in list(os.environ.items()):
        if name.lower() in ("http_proxy", "https_proxy", "all_proxy") and all(
            map(is_loopback, hosts_of(value if "://" in value else f"http://{value}"))
        ):
            del os.environ[name]
