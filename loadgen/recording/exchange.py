"""One recorded request with its answer."""

import msgspec

Headers = list[tuple[str, str]]


class Exchange(msgspec.Struct, kw_only=True):
    """It holds the client's credentials as they were sent, so it never goes into a run folder.

    `target` is the path with its query. `body` is whole, however it was framed. `answer` is decompressed, and may be
    cut short. `status` is None if no answer came. An `overlapped` one was sent while another was unanswered.
    """

    method: str
    target: str
    headers: Headers = []
    body: bytes = b""
    status: int | None = None
    answer_headers: Headers = []
    answer: bytes = b""
    latency_s: float = 0.0
    overlapped: bool = False
