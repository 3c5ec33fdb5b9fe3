"""What the coordinator and the OpenAPI client hand each other, as files in a private folder."""

from typing import Any

import msgspec

JOB, GAPS = "job.json", "gaps.json"


class Job(msgspec.Struct):
    document: dict[str, Any]
    headers: dict[str, str]
    seed: int
    seconds: float


class Gaps(msgspec.Struct):
    """What the client left undone. `unsent` says why each endpoint was not sent, and `problem` why it ended early."""

    unsent: dict[str, str] = {}
    problem: str = ""
