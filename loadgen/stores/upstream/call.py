"""One call to a fake upstream, as an answer function and a check see it."""

from typing import Any
from urllib.parse import parse_qsl

import msgspec

from loadgen.errors import UsageError


class Call(msgspec.Struct, gc=False):
    """One call, on the history's clock. `path` has its query, and `params` the values of its route's {name} parts.

    `number` counts the round's calls to its path from 1, without those that were `repeated`: these had an
    Idempotency-Key that an earlier call had, and got that call's answer. A call has `failed` if it is worth trying
    again, since a fault struck it or its route answered with a 5xx or a 429.
    """

    path: str
    number: int
    status: int
    started: float
    finished: float
    method: str = "GET"
    params: dict[str, str] = {}
    repeated: bool = False
    failed: bool = False
    content: tuple[bytes, bytes] | None = (b"", b"")
    """The header lines and the body. They are None where there was no room to keep them."""

    def __repr__(self) -> str:
        return f"<{self.method} {self.path.partition('?')[0]}: {self.status}>"  # The rest may hold credentials.

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.path.partition("?")[2], keep_blank_values=True))

    @property
    def headers(self) -> "CallHeaders":
        lines = (line.decode("latin-1").partition(":") for line in self._kept()[0].splitlines())
        return CallHeaders({name: value for name, _, value in lines})

    @property
    def body(self) -> bytes:
        return self._kept()[1]

    def json(self) -> Any:
        try:
            return msgspec.json.decode(self.body)
        except msgspec.DecodeError:
            raise UsageError("the call's body is not JSON; read a form with call.form(), or use call.body") from None

    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(errors="replace"), keep_blank_values=True))

    def _kept(self) -> tuple[bytes, bytes]:
        if self.content is None:
            raise UsageError("there was no room to keep this call's headers and body; send less, or shorten the round")
        return self.content


class CallHeaders(dict[str, str]):
    """Its names are in lower case, and are found in any case."""

    def __missing__(self, name: str) -> str:
        if name == name.lower():
            raise KeyError(name)
        return self[name.lower()]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)
