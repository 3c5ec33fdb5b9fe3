"""Defines what `trace` leaves in result.json: each request, with all that it did to the stores."""

import msgspec

from loadgen.results.steps import StoreStep


class TracedRequest(msgspec.Struct, kw_only=True):
    """`steps` are its own, up to its answer. `later` followed the answer, or came from a worker or a polling thread.

    `warm_up_only` is what it did in the warm-up and not again. A `cold` request is the warm-up's own, because the run
    after it was refused or never came. `error` says why there is no `status`.
    """

    name: str
    method: str
    path: str
    status: int | None
    latency_s: float
    steps: list[StoreStep] = []
    later: list[StoreStep] = []
    warm_up_only: list[StoreStep] = []
    task: str = ""
    cold: bool = False
    error: str | None = None
