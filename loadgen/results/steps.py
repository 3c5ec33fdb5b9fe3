"""Defines a step: one thing that a request did to a store, as result.json holds it."""

import msgspec

from loadgen.results.findings import Site


class StoreStep(msgspec.Struct, kw_only=True):
    """`store` is the name of a kind of store, such as "postgres", and `text` has no values in it.

    `file` and `line` are the innermost frame of the user's own code, or in a race the innermost that tells this step
    from the others. `sites` has the library's frame and the callers.

    `started_s` counts from when the request was sent. Steps of one `transaction` share its number, and those that
    differ only in their values share a `shape`. In a trace of several services or workers, `process` names the
    one that sent it.
    """

    store: str
    text: str
    rows: int | None = None
    duration_s: float | None = None
    file: str | None = None
    line: int | None = None
    sites: list[Site] = []
    error: str | None = None
    started_s: float | None = None
    transaction: int | None = None
    shape: str = ""
    process: str = ""
