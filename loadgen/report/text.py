"""Writes figures, and text from a user or a service, in the same way for every report."""

import re
from collections.abc import Sequence

from loadgen.history.operation import Operation
from loadgen.redaction.shapes import MASK
from loadgen.results.figures import Latency
from loadgen.results.judgement import KeyAtFault
from loadgen.results.result import CheckResult

SAMPLE = "A sample of the requests that show it"
_MOST_KEYS = 3
# These are the control characters other than tab and newline, and the marks that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spells out the control characters, so that a service's escape code is shown and not obeyed."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int) -> str:
    line = " ".join(printable(text[: 4 * width]).split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"


def median_and_p99(latency: Latency | None) -> tuple[str, str]:
    return (milliseconds(latency.p50_s), milliseconds(latency.p99_s)) if latency else ("-", "-")


def per_second(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 or not rate else f"{rate:.1f}"


def when(check: CheckResult) -> str:
    """Names the round that the evidence is from, and how often the check failed."""
    if check.round is None:
        return ""
    times = len(check.failed_rounds)
    return f"in round {check.round}" + (f" ({times} of {check.rounds} rounds failed)" if times > 1 else "")


def answer_of(operation: Operation) -> int | str:
    return operation.status or operation.error or ("abandoned" if operation.abandoned else "no answer")


def command_hint(command: str) -> str:
    return f"Before you run it, put each credential back in place of {MASK}." if MASK in command else ""


def keys_at_fault(check: CheckResult, operation: Operation) -> list[KeyAtFault]:
    own = set(operation.all_keys)
    return [each for each in check.at_fault if each.key in own]


def evidence_lines(check: CheckResult, most: int | None = None, body_width: int = 60) -> list[str]:
    """Writes a line for each of a check's first operations, under one that calls them a sample."""
    lines = [_operation_line(each, keys_at_fault(check, each), body_width) for each in check.operations[:most]]
    return [f"{SAMPLE}:", *lines] if lines else []


def _operation_line(operation: Operation, at_fault: Sequence[KeyAtFault], body_width: int) -> str:
    keys = ", ".join(f"{one_line(str(each.key), 60)}: {each.problem}" for each in at_fault[:_MOST_KEYS])
    more = f", and {len(at_fault) - _MOST_KEYS:,} more" if len(at_fault) > _MOST_KEYS else ""
    blamed = f" [key {keys}{more}]" if keys else ""
    value = f" wrote {one_line(str(operation.value), 40)}" if operation.value is not None else ""
    title = re.search(r"<title>([^<]{1,200})<", operation.body[:4096], re.IGNORECASE)
    said = title[1] if title else operation.body or operation.detail
    if operation.detail and operation.outcome != "ok":
        said = operation.detail
    return (
        f"user {operation.user}: {operation.method} {one_line(operation.path, 80)}{value}{blamed} "
        f"-> {answer_of(operation)} ({operation.outcome}) at {operation.sent:.4f}-{operation.finished:.4f} s "
        f"{one_line(said, body_width)}"
    ).rstrip()
