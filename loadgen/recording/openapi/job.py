"""What the coordinator and the OpenAPI client hand each other, as files in a private folder."""

from typing import Any

import msgspec

JOB, LEFT_OUT = "job.json", "left-out.json"


class Job(msgspec.Struct):
    document: dict[str, Any]
    headers: dict[str, str]
    seed: int
    seconds: float
