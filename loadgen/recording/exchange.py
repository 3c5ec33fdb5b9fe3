"""One recorded request with its answer."""

import msgspec

Headers = list[tuple[str, str]]


class Exchange(msgspec.Struct, kw_only=True):
    """One request with its answer. It holds credentials as they were sent, so it never goes into a run folder.

    `target` is the path with its query. `body` is whole, however it was framed. `answer` is decompressed, and may be
    cut short. `status` is None if no answer came, and `error` then says why, as `Operation.error` does. An `overlapped`
    one was sent while another was unanswered. One with a `skip_reason` cannot be sent again as it was.
    """

    method: str
    target: str
    headers: Headers = []
    body: bytes = b""
    status: int | None = None
    answer_headers: Headers = []
    answer: bytes = b""
    sent_s: float = 0.0
    latency_s: float = 0.0
    overlapped: bool = False
    error: str | None = None
    skip_reason: str | None = None

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


def header(headers: Headers, name: str) -> str:
    """Returns the first value under a lower-case `name`, or ""."""
    return next((value for key, value in headers if key.lower() == name), "")


def all_of(headers: Headers, name: str) -> list[str]:
    """Returns every value under a lower-case `name`."""
    return [value for key, value in headers if key.lower() == name]
