"""The guard that keeps a run away from hosts that the user did not name.

A store's URL is read by our client and by the service's, and clients differ in which of its parts wins. So every host
that any of them could pick is vetted, and a URL that they would split differently is refused.
"""

import ipaddress
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from loadgen.errors import UsageError


def is_loopback(host: str) -> bool:
    """Decided from the text alone, so that a refused name is not even looked up.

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


def hosts_of(url: str, env: Mapping[str, str] | None = None) -> list[str]:
    """Every host that a URL or DSN can lead to, for a client with this environment. A Unix socket is none."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise UsageError("A URL's host cannot be read. Percent-encode any [ or ] in its password.") from None
    if parts.scheme.startswith("postgres"):
        hosts = _postgres_hosts(url, os.environ if env is None else env)
    elif parts.scheme == "unix":
        hosts = []
    elif parts.scheme.startswith("redis"):
        hosts = [unquote(parts.hostname or ""), *(value for name, value in parse_qsl(parts.query) if name == "host")]
    else:
        # urllib3, like a browser, ends the host at a backslash.
        hosts = [parts.hostname or "", _host(parts.netloc.partition("\\")[0].rpartition("@")[2])]
    return list(dict.fromkeys(host.lower() for host in hosts if host))


def _postgres_hosts(dsn: str, env: Mapping[str, str]) -> list[str]:
    parts = urlsplit(dsn)
    # libpq looks for the @ as far as the first /, and gives # no meaning. asyncpg splits at the first @.
    before_path = dsn.partition("://")[2].partition("/")[0]
    if re.search(r"[#\t\r\n]", dsn) or before_path.count("@") > min(1, parts.netloc.count("@")):
        raise UsageError(
            "Postgres clients would disagree on this DSN's host. Write a # in it as %23, and an @ that is not the one "
            "before the host as %40. Remove any tab or line break."
        )
    query = parse_qsl(parts.query, keep_blank_values=True)

    def given(setting: str) -> list[str]:
        return [value for name, value in query if name == setting]

    services = [_service(name, env) for name in {*given("service"), *_default_service(given("service"), env)} if name]
    in_netloc = [unquote(_host(place)) for place in parts.netloc.rpartition("@")[2].split(",")]
    lists = [*in_netloc, *given("host")]
    if not any(lists):
        lists = [host for service in services for host in service.get("host", [])]
        # Some releases of asyncpg do not read the service, and fall back on PGHOST.
        lists.append(env.get("PGHOST", ""))
    # libpq connects to hostaddr, from wherever it comes, even when the DSN names a host.
    addresses = [address for service in services for address in service.get("hostaddr", [])]
    lists += given("hostaddr") or addresses or [env.get("PGHOSTADDR", "")]
    places = (place.strip() for each in lists for place in each.split(","))
    return [_host(place) for place in places if not place.startswith("/")]


def _default_service(named: list[str], env: Mapping[str, str]) -> list[str]:
    return [] if any(named) else [env.get("PGSERVICE", "")]


def _host(place: str) -> str:
    """Without its port and brackets. A bare IPv6 address has no port."""
    match = re.fullmatch(r"\[(.*)\](?::\d*)?|([^:]*):\d*", place)
    return (match[1] or match[2] or "") if match else place


def _service(name: str, env: Mapping[str, str]) -> dict[str, list[str]]:
    """A service's settings, with every value where one is repeated: libpq takes the first, and asyncpg the last."""
    files = [Path(env.get("PGSERVICEFILE") or Path(env.get("HOME") or Path.home(), ".pg_service.conf"))]
    files += [Path(env["PGSYSCONFDIR"], "pg_service.conf")] if env.get("PGSYSCONFDIR") else []
    for file in files:
        try:
            lines = [line.strip() for line in file.read_text(errors="replace").splitlines()]
        except OSError:
            continue
        if f"[{name}]" not in lines:
            continue
        settings: dict[str, list[str]] = {}
        section = ""
        for line in lines:
            if line.startswith("["):
                section = line[1:].partition("]")[0]
            elif section in (name, "DEFAULT") and (setting := re.match(r"(\w+)\s*[=:]\s*(.*)", line)):
                settings.setdefault(setting[1].lower(), []).append(setting[2])
        if "ldap" not in settings:
            return settings
    raise UsageError(
        f"Cannot tell which host the Postgres service {name!r} leads to: {files[0]} does not say. Name the host in "
        "the DSN, with no service= or PGSERVICE, or set PGSERVICEFILE."
    )
