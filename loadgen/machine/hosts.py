"""The guard that keeps a run away from hosts that the user did not name.

Clients differ in which part of a URL names its host, so every host that any of them could pick is vetted. Each store
lists the hosts of its own kind of URL.
"""

import ipaddress
import re
from collections.abc import Collection, Iterable, Mapping
from urllib.parse import SplitResult, urlsplit

from loadgen.errors import UsageError


def is_loopback(host: str) -> bool:
    """Decides from the text alone, so that a refused name is not even looked up.

    Spellings such as 127.1 and 0177.0.0.1 do not count: resolvers disagree on what they mean.
    """
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() in ("localhost", "localhost.")
    return "%" not in host and (getattr(address, "ipv4_mapped", None) or address).is_loopback


def require_allowed(host: str, allowed: Collection[str]) -> None:
    if not is_loopback(host) and host.lower() not in {name.lower().strip("[]") for name in allowed}:
        raise UsageError(f"{host} is not loopback. If it is yours to test, add --allow-host {host}")


def proxy_exemptions(env: Mapping[str, str]) -> dict[str, str]:
    """Gives the variables that exempt loopback from proxies. With HTTP_PROXY set, most clients send even that there."""
    exempt = env.get("no_proxy") or env.get("NO_PROXY")
    exempt = exempt if exempt == "*" else ",".join(filter(None, [exempt, "127.0.0.1,localhost"]))
    return {"no_proxy": exempt, "NO_PROXY": exempt}


def hosts_of(url: str) -> list[str]:
    """Lists every host that an HTTP client could read in a URL."""
    parts = split_url(url)
    # urllib3, like a browser, ends the host at a backslash.
    return distinct_hosts([parts.hostname or "", bare_host(parts.netloc.partition("\\")[0].rpartition("@")[2])])


def split_url(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        raise UsageError("A URL's host cannot be read. Percent-encode any [ or ] in its password.") from None


def distinct_hosts(hosts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(host.lower() for host in hosts if host))


def bare_host(place: str) -> str:
    """Removes the port and the brackets. A bare IPv6 address has no port."""
    match = re.fullmatch(r"\[(.*)\](?::\d*)?|([^:]*):\d*", place)
    return (match[1] or match[2] or "") if match else place
