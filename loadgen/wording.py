"""Counts as they read in a sentence."""


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """As in "1 user" and "1,200 users"."""
    return f"{count:,.0f} {noun if round(count) == 1 else plural or f'{noun}s'}"
