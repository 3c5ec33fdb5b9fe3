"""Reads a Postgres DSN once, as libpq would, so that the guard, asyncpg and psql cannot each find another host."""

import configparser
import getpass
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

from loadgen.errors import UsageError
from loadgen.machine.hosts import is_loopback
from loadgen.stores.base import Address, EncryptedAddress

_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "user": "PGUSER",
    "password": "PGPASSWORD",
    "dbname": "PGDATABASE",
}
_SHARED_WITH_ASYNCPG = {
    *("user", "password", "dbname", "passfile", "options", "target_session_attrs", "krbsrvname", "gsslib"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslpassword", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
# asyncpg would send these to the server as settings, and be refused.
_LIBPQ_ONLY = {
    *("host", "hostaddr", "port", "connect_timeout", "channel_binding", "require_auth", "client_encoding"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("application_name", "fallback_application_name", "gssencmode", "gssdelegation", "load_balance_hosts"),
    *("requiressl", "requirepeer", "sslcompression", "sslcertmode", "sslcrldir", "sslsni", "sslkeylogfile"),
    *("min_protocol_version", "max_protocol_version"),
}
_SOCKET_FOLDERS = ("/run/postgresql", "/var/run/postgresql", "/tmp", "/private/tmp")


def resolve(dsn: str) -> dict[str, str]:
    """Returns libpq's keywords. The query wins over the rest of the URL, then come a service file and PG*."""
    given = _parse(dsn)
    service = given.pop("service", os.environ.get("PGSERVICE"))
    inherited = {keyword: value for keyword, name in _VARIABLES.items() if (value := os.environ.get(name))}
    found = inherited | (_service(service) if service else {}) | given
    found["user"] = found.get("user") or getpass.getuser()
    found.setdefault("dbname", found["user"])
    return found


def addresses(keywords: dict[str, str]) -> list[Address]:
    """Lists where to connect, in order. `hostaddr` wins over `host`."""
    hosts = (keywords.get("hostaddr") or keywords.get("host", "")).split(",")
    ports = [port or "5432" for port in keywords.get("port", "").split(",")]
    if not all(port.isdecimal() and 0 < int(port) < 65536 for port in ports) or len(ports) not in (1, len(hosts)):
        raise UsageError(
            "The DSN's port is not a number, or not one for each host. Correct it; a /, ? or @ in a password is "
            "written %2F, %3F or %40."
        )
    pairs = zip(hosts, map(int, ports * len(hosts)), strict=False)
    places = [Address(host or _default_host(port), port) for host, port in pairs]
    return [EncryptedAddress(*each) if _insists_on_tls(keywords) and each.host[0] != "/" else each for each in places]


def _insists_on_tls(keywords: dict[str, str]) -> bool:
    """PGSSLMODE does not count here, since a private database's service does not inherit it."""
    required = keywords.get("sslmode") in ("require", "verify-ca", "verify-full")
    return required or keywords.get("sslrootcert") == "system" or keywords.get("channel_binding") == "require"


def through(dsn: str, address: Address) -> str:
    """Returns the same DSN, but by way of a relay. TLS that is optional and local is turned off."""
    found = resolve(dsn)
    keywords = {name: value for name, value in found.items() if name not in ("host", "hostaddr", "port")}
    local = all(place.host.startswith("/") or is_loopback(place.host) for place in addresses(found))
    optional = found.get("sslmode", os.environ.get("PGSSLMODE", "prefer")) in ("allow", "prefer")
    if local and optional and found.get("channel_binding") != "require":
        keywords["sslmode"] = "disable"
    user, password, database = (quote(keywords.pop(name, ""), safe="") for name in ("user", "password", "dbname"))
    query = f"?{urlencode(keywords, quote_via=quote)}" if keywords else ""
    return f"postgresql://{user}{f':{password}' if password else ''}@{address}/{database}{query}"


def for_asyncpg(dsn: str, **settings: str) -> dict[str, Any]:
    """Returns the arguments of `asyncpg.connect`. As in asyncpg, an option that libpq does not know is a setting."""
    keywords = resolve(dsn)
    places = addresses(keywords)
    if keywords.get("requiressl") == "1" or keywords.get("channel_binding") == "require":
        keywords.setdefault("sslmode", os.environ.get("PGSSLMODE", "require"))  # asyncpg cannot bind, but can encrypt.
    passed = {name: value for name, value in keywords.items() if name not in _LIBPQ_ONLY}
    if passed.get("sslrootcert") == "system":
        import ssl

        passed |= {"sslrootcert": ssl.get_default_verify_paths().cafile or "", "sslmode": "verify-full"}
    timeout = keywords.get("connect_timeout", "")
    return {
        "dsn": f"postgresql://?{urlencode(passed)}",
        "host": [place.host for place in places],
        "port": [place.port for place in places],
        "timeout": int(timeout) if timeout.isdecimal() and int(timeout) else 10,
        "server_settings": settings,
    }


def for_psql(dsn: str, env: Mapping[str, str] | None = None) -> tuple[str, dict[str, str]]:
    """Returns a connection string, and an environment with the password, since anyone can read a command line."""
    keywords = resolve(dsn)
    resolved = ("PGSERVICE", *_VARIABLES.values())
    env = {name: value for name, value in (env or os.environ).items() if name not in resolved}
    if "password" in keywords:
        env["PGPASSWORD"] = keywords.pop("password")
    if not keywords.get("hostaddr"):
        keywords["host"] = ",".join(place.host for place in addresses(keywords))
    # Only the keywords for where and as whom are passed: an older psql refuses a keyword that it does not know.
    known = (_SHARED_WITH_ASYNCPG - {"sslnegotiation"}) | {"host", "hostaddr", "port", "channel_binding"}
    settings = {name: value for name, value in keywords.items() if name not in _SHARED_WITH_ASYNCPG | _LIBPQ_ONLY}
    options = ["-c" + f"{name}={value}".replace("\\", "\\\\").replace(" ", "\\ ") for name, value in settings.items()]
    if options:
        keywords["options"] = " ".join([keywords.get("options", ""), *options])
    query = {name: value for name, value in keywords.items() if name in known} | {"connect_timeout": "10"}
    return f"postgresql://?{urlencode(query, quote_via=quote)}", env


def _parse(dsn: str) -> dict[str, str]:
    """urlsplit would not do, since it knows of one host only, and takes a # in a password for a fragment."""
    rest, _, query = dsn.partition("://")[2].partition("?")
    authority, _, database = rest.partition("/")
    login, _, places = authority.rpartition("@")
    user, _, password = login.partition(":")
    hosts, ports = zip(*map(_host_and_port, places.split(",")), strict=True)
    found = {"user": user, "password": password, "dbname": database, "host": ",".join(hosts), "port": ",".join(ports)}
    for name, _, value in (pair.partition("=") for pair in query.split("&") if pair):
        found["dbname" if name == "database" else unquote(name)] = value
    if "options" in found:
        found["options"] = found["options"].replace("+", " ")  # urlencode writes a space so, and asyncpg reads it.
    return {name: unquote(value) for name, value in found.items() if value or name == "service"}


def _host_and_port(place: str) -> tuple[str, str]:
    if place.startswith("["):
        host, _, port = place[1:].partition("]")
        return host, port.removeprefix(":")
    host, _, port = place.partition(":")
    return host, port


def _service(name: str) -> dict[str, str]:
    files = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]
    if folder := os.environ.get("PGSYSCONFDIR"):
        files.append(f"{folder}/pg_service.conf")
    for file in files:
        sections = configparser.ConfigParser(interpolation=None, strict=False, delimiters=["="])
        try:
            sections.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            raise UsageError(f"Cannot read {file}. It takes lines of [service] and keyword=value, in UTF-8.") from None
        if sections.has_section(name):
            return dict(sections[name])
    raise UsageError(f"The Postgres service {name!r} is not in {' or '.join(files)}. Correct service= or PGSERVICE.")


def _default_host(port: int) -> str:
    return next((folder for folder in _SOCKET_FOLDERS if Path(folder, f".s.PGSQL.{port}").exists()), "localhost")
