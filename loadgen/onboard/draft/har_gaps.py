"""Puts back what Chrome leaves out of a HAR file, as far as it can be inferred."""

import html
import re
from collections.abc import Sequence

import msgspec

from loadgen.onboard import roles
from loadgen.recording.exchange import Exchange, header
from loadgen.recording.links.fields import RequestFields
from loadgen.recording.links.finder import find_links

# Django, Angular, Axios and Laravel copy these cookies into these headers.
_CSRF_COOKIES = {"x-csrftoken": "csrftoken", "x-xsrf-token": "XSRF-TOKEN"}
# Rails, Laravel and Phoenix copy this meta tag into this header.
_CSRF_META_TAGS = {"x-csrf-token": "csrf-token"}
_CSRF_FIELD = re.compile(r"[cx]srf|authenticity_token|verificationtoken|^_token$", re.IGNORECASE).search
_ADVICE = (
    'If that is wrong, turn on "Allow to generate HAR with sensitive data" in the settings of Chrome\'s developer '
    "tools, and export it with that data."
)


def with_pages(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """Puts each CSRF token that has no other source into the last page whose body is missing.

    Chrome forgets a page once the next has loaded.
    """
    requests = [RequestFields(each) for each in exchanges]
    restored, page = list(exchanges), None
    for index, (request, links) in enumerate(zip(requests, find_links(requests), strict=True)):
        for sent in request.values():
            name = {"form": sent.name, "header": _CSRF_META_TAGS.get(sent.name.lower(), "")}.get(sent.part, "")
            if page is not None and sent not in links and _CSRF_FIELD(name):
                tag = f'<input type="hidden" name="{html.escape(name)}" value="{html.escape(sent.value)}">'
                restored[page] = msgspec.structs.replace(restored[page], answer=restored[page].answer + tag.encode())
        if request.exchange.status == 200 and is_answer_lost(request.exchange, "html"):
            page = index
    return restored


def is_answer_lost(exchange: Exchange, kind: str) -> bool:
    is_empty = exchange.status == 204 or header(exchange.answer_headers, "content-length") == "0"
    return kind in header(exchange.answer_headers, "content-type") and not (exchange.answer or is_empty)


def with_credentials(exchanges: Sequence[Exchange]) -> tuple[list[Exchange], str]:
    """Restores the cookies and Authorization headers that the usual export lacks, and notes what was assumed."""
    requests = [RequestFields(each) for each in exchanges]
    restored, token, has_logged_in = [], None, False
    for request, links in zip(requests, find_links(requests), strict=True):
        unexplained = (sent for sent in request.values() if sent.part == "header" and sent not in links)
        copies = [(_CSRF_COOKIES.get(sent.name.lower()), sent.value) for sent in unexplained]
        added = [("Cookie", f"{name}={value}; visitor=1") for name, value in copies if name]
        if roles.gives_a_session(request):
            token, has_logged_in = roles.access_token(request) or token, True
        elif token:
            added.append(("Authorization", f"Bearer {token[1]}"))
        restored.append(msgspec.structs.replace(request.exchange, headers=[*request.exchange.headers, *added]))
    if token:
        assumed = "The draft sends the log-in's token as Authorization: Bearer."
    elif has_logged_in:
        assumed = "The draft takes the log-in to set a cookie."
    else:
        assumed = "It has no log-in either, so the draft visits as a stranger."
    return restored, f"The file has no cookie and no Authorization header. {assumed} {_ADVICE}"
