"""The `-- COMMAND` of `explore` and `init`, which names a client to record."""

from typing import Any

_KEY = "client"


def set_aside(context: Any, args: list[str]) -> list[str]:
    """Keeps the words after `--` for `given`, and returns those before it. Typer would mix the two."""
    if "--" not in args:
        return args
    at = args.index("--")
    context.meta[_KEY] = args[at + 1 :]
    return args[:at]


def given(context: Any) -> list[str] | None:
    """Returns the client's command, or None if there was no `--`."""
    words: list[str] | None = context.meta.get(_KEY)
    return words
