"""Where requests go."""

import base64
import ssl
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

import msgspec


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """The service's address. The coordinator resolves `address` once, so that load goes to the one that it vetted."""

    url: str
    address: str
    port: int
    host: str
    authority: str
    prefix: str
    tls: bool
    headers: dict[str, str]
    ca_pem: str | None

    @classmethod
    def of(cls, url: str, address: str, headers: Mapping[str, str], ca_pem: str | None = None) -> "Target":
        parts = urlsplit(url)
        tls = parts.scheme == "https"
        authority = parts.netloc.rpartition("@")[2]
        login = {}
        if parts.username is not None:
            pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            login["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        return cls(
            url=f"{parts.scheme}://{authority}",
            address=address,
            port=parts.port or (443 if tls else 80),
            host=parts.hostname or "",
            authority=authority,
            prefix=parts.path.rstrip("/"),
            tls=tls,
            headers=login | {name: str(value) for name, value in headers.items()},
            ca_pem=ca_pem,
        )

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        context = ssl.create_default_context(cadata=self.ca_pem)
        # Python 3.13 also demands extensions that a CA made with `openssl req` lacks. curl and browsers do not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context
