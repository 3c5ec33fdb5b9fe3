"""Gets the bytes of an OpenAPI file, from disk or from the service."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from loadgen.errors import UsageError
from loadgen.wire.target import Target

MOST_BYTES = 10 * 2**20
_TIMEOUT_S = 30


def is_on_service(path: str) -> bool:
    if "://" in path:
        raise UsageError(
            "--openapi takes no URL, since loadgen starts the service on a port of its own. Give the path alone, as in "
            "--openapi /openapi.json, or save the file and give its name."
        )
    return path.startswith("/") and not os.path.isfile(path)


def read_file(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return _within_limit(file.read(MOST_BYTES + 1), path)
    except OSError as error:
        raise UsageError(
            f"Cannot read the OpenAPI file {path}: {error.strerror}. Give a file, or a path on the service that starts "
            "with a slash, such as /openapi.json."
        ) from None


def fetch(path: str, target: Target, headers: Mapping[str, str]) -> bytes:
    import requests

    with requests.Session() as session:
        session.trust_env = False
        sent = {"Accept": "application/json, application/yaml, */*", **headers}
        try:
            answer = session.get(
                target.url + path, headers=sent, stream=True, allow_redirects=False, timeout=_TIMEOUT_S
            )
            if answer.status_code != 200:
                remedy = _remedy(answer.status_code, answer.headers.get("location", ""))
                raise UsageError(
                    f"There is no file {path}, and the service answers GET {path} with {answer.status_code}. {remedy}"
                )
            data = bytearray()
            for chunk in answer.iter_content(2**16):
                data += chunk
                if len(data) > MOST_BYTES:
                    break
        except requests.RequestException as error:
            raise UsageError(
                f"The service did not answer GET {path} ({type(error).__name__}). Save its OpenAPI file, and give that."
            ) from None
    return _within_limit(bytes(data), path)


def _remedy(status: int, location: str) -> str:
    if status in (401, 403):
        return "Log in under @scenario.on_start, give Service(headers=...), or save the OpenAPI file and give that."
    if 300 <= status < 400:
        return (
            f"If {urlsplit(location).path} is the OpenAPI file, give that; if it is a log-in, add @scenario.on_start."
        )
    if status >= 500:
        return "Its log in the run folder may say why."
    return "FastAPI serves it at /openapi.json, drf-spectacular often at /api/schema/, and springdoc at /v3/api-docs."


def _within_limit(data: bytes, path: str) -> bytes:
    if len(data) > MOST_BYTES:
        raise UsageError(f"{path} is over the limit of {MOST_BYTES >> 20} MB. Cut it down to the paths to explore.")
    return data
