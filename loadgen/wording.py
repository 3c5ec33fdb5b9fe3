"""Writes counts and ratios as they read in a sentence."""


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Writes a count with its noun, as in "1 user" and "1,200 users"."""
    return f"{count:,.0f} {noun if round(count) == 1 else plural or f'{noun}s'}"


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 10 else f"{per_second:.1f}"


def figure(number: float) -> str:
    """Writes a number of any size, with at least four digits where it has them."""
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def times(ratio: float) -> str:
    """Writes a ratio with enough digits that 0.899 does not read as 0.90, nor 0.004 as nothing."""
    return f"{ratio:.2g}" if ratio < 0.01 else f"{ratio:.3f}" if ratio < 2 else f"{ratio:,.1f}"


def subject(process: str) -> str:
    """Gives a process's name as it starts a sentence. A name that the user chose keeps its spelling."""
    return "The service" if process in ("", "the service") else process
