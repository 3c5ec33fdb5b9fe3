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
    """`unsent` has the reason for each endpoint that was never sent. `problem` says why the client ended early."""

    unsent: dict[str, str] = {}
    problem: str = ""
