"""Drafts a load scenario from a HAR file, or from a client that it records."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from loadgen.errors import UsageError
from loadgen.onboard.curl.url import checked_url
from loadgen.onboard.draft import har_gaps
from loadgen.onboard.draft.capture import record
from loadgen.onboard.draft.service import Preparation, is_url
from loadgen.onboard.draft.source import Draft
from loadgen.onboard.draft.visit_source import VisitDraft
from loadgen.recording.har.reader import read_har

_MOST_NAMED = 5


def from_har(
    name: str, path: Path, host: str | None, service: str | None, cwd: Path, preparation: Preparation
) -> Draft:
    har = read_har(path, host)
    exchanges, notes = har_gaps.with_pages(har.exchanges), []
    if har.other_hosts:
        notes.append(
            f"The requests are those to {har.origin}. For another host ({_some(har.other_hosts)}), add --har-host."
        )
    remedy = "or record the visit with `-- COMMAND`."
    if lost := _some(f"{each.method} {each.path}" for each in exchanges if each.skip_reason):
        notes.append(f"The browser did not save the body of {lost}. Add that request yourself, {remedy}")
    posts = (each for each in exchanges if each.method == "POST" and har_gaps.is_answer_lost(each, "json"))
    if lost := _some(f"POST {each.path}" for each in posts):
        notes.append(f"The browser did not save the answer to {lost}. Carry any id or token from it yourself, {remedy}")
    if har.sanitised:
        exchanges, note = har_gaps.with_credentials(exchanges)
        notes.append(note)
    # The file's paths are whole, so a prefix that they all have must not be added again.
    prefix = urlsplit(checked_url(service)).path.rstrip("/") if service and is_url(service) else ""
    if service and prefix and all(each.target.startswith(f"{prefix}/") for each in exchanges):
        service = service.rstrip("/").removesuffix(prefix)
    return VisitDraft(name, service or har.origin, cwd, preparation).write(exchanges, har.left_out, notes)


def from_client(
    name: str, command: Sequence[str], folder: Path, service: str | None, cwd: Path, preparation: Preparation
) -> Draft:
    """Records the client, and drafts from its requests. `folder` is where the scenario will be."""
    if service is None:
        raise UsageError("To record a client, init needs the service. Add --service COMMAND, or --service URL.")
    drafter = VisitDraft(name, service, cwd, preparation)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{folder} cannot be made: {error.strerror}. Name another file.") from None
    exchanges, notes = record(*drafter.without_tasks(), folder, command)
    return drafter.write(exchanges, {}, notes)


def _some(names: Iterable[str]) -> str:
    return ", ".join(list(dict.fromkeys(names))[:_MOST_NAMED])
