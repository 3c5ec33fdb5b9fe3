"""Lists every host that a DSN can lead to, for the guard that keeps a run away from hosts that the user did not name.

Our client and the service's both read the DSN, and they may differ in which of its parts wins. So every host that any
client could pick is listed, and a DSN that clients would split differently is refused.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from loadgen.errors import UsageError
from loadgen.machine.hosts import bare_host, distinct_hosts, split_url


def dsn_hosts(dsn: str, env: Mapping[str, str]) -> list[str]:
    """`env` is the client's environment. A Unix socket is not a host."""
    parts = split_url(dsn)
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
    in_netloc = [unquote(bare_host(place)) for place in parts.netloc.rpartition("@")[2].split(",")]
    lists = [*in_netloc, *given("host")]
    if not any(lists):
        lists = [host for service in services for host in service.get("host", [])]
        # Some releases of asyncpg do not read the service, and fall back on PGHOST.
        lists.append(env.get("PGHOST", ""))
    # libpq connects to hostaddr, from wherever it comes, even when the DSN names a host.
    addresses = [address for service in services for address in service.get("hostaddr", [])]
    lists += given("hostaddr") or addresses or [env.get("PGHOSTADDR", "")]
    places = (place.strip() for each in lists for place in each.split(","))
    return distinct_hosts(bare_host(place) for place in places if not place.startswith("/"))


def _default_service(named: list[str], env: Mapping[str, str]) -> list[str]:
    return [] if any(named) else [env.get("PGSERVICE", "")]


def _service(name: str, env: Mapping[str, str]) -> dict[str, list[str]]:
    """Reads a service's settings, with every value where one is repeated: libpq takes the first, asyncpg the last."""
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
