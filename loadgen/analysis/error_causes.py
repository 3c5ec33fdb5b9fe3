"""Words the causes of a variant's 5xx answers as findings, and ranks them among the others."""

import itertools
import linecache
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from loadgen.analysis.error_log import ErrorCause, ErrorLog, shape
from loadgen.machine.stack_traces import shorten
from loadgen.probe.code import Frame
from loadgen.results.findings import Finding, Site, Statement
from loadgen.stores.kinds import KINDS, is_database
from loadgen.stores.server_log import LoggedError
from loadgen.wording import counted, subject

_MOST_CAUSES = 5
# A few traces are lost where threads write over each other, and that is no cause of its own.
_NOTABLE_SHARE = 0.05
_EXHAUSTING = frozenset({"deadlock", "leak", "idle-transaction", "hang"})
_DELAYING = _EXHAUSTING | {"pool", "lock", "blocking-call", "n-plus-one", "scan"}
_RAN_OUT = re.compile(r"time[d ]*-?out|deadlock|too many|exhausted|connection slots", re.IGNORECASE)


def error_findings(log: ErrorLog, *, tolerated: bool = False) -> list[Finding]:
    """Lists the commonest cause first. If the errors are `tolerated`, a 5xx with no trace is taken as deliberate."""
    causes, store_errors = _joined(log.causes.commonest()), log.store_errors.commonest()
    findings: list[Finding] = []
    for cause, count in causes[:_MOST_CAUSES]:
        said = [shape(trace.exception) for trace in (cause.trace, *cause.trace.causes)]
        own = [error for error, _ in store_errors if any(shape(error.message)[:200] in each for each in said)]
        left_out = len(causes) - _MOST_CAUSES if len(findings) == _MOST_CAUSES - 1 else 0
        findings.append(_logged(log, cause, count, own[:2], left_out))
    unexplained = log.answers.total() - sum(count for _, count in causes)
    if unexplained > _NOTABLE_SHARE * log.answers.total() and not tolerated and (log.whole or not causes):
        findings.append(_unexplained(log, unexplained))
    return findings


def errors_first(findings: Sequence[Finding]) -> list[Finding]:
    """Puts errors first. One that shows nothing, or only that something ran out, follows the findings that say why."""
    others = [finding for finding in findings if finding.kind != "error"]

    def place(error: Finding) -> int:
        if _RAN_OUT.search(error.message):
            kinds = _DELAYING.union(filter(is_database, KINDS))
        else:
            kinds = frozenset() if error.file else _EXHAUSTING
        return len(list(itertools.takewhile(lambda other: other.kind in kinds, others)))

    errors = [(place(finding), finding) for finding in findings if finding.kind == "error"]
    errors.sort(key=lambda placed: placed[1].file is None)
    return [finding for _, finding in sorted([*errors, *enumerate(others)], key=lambda placed: placed[0])]


def _joined(causes: list[tuple[ErrorCause, int]]) -> list[tuple[ErrorCause, int]]:
    """Node often loses the user's frames at an await. Such a trace counts with the one line that has its exception."""
    counts = Counter(dict(enumerate(count for _, count in causes)))
    lines: dict[str, list[int]] = {}
    for index, (cause, _) in enumerate(causes):
        if cause.is_users:
            lines.setdefault(shape(cause.trace.exception), []).append(index)
    for index, (cause, _) in enumerate(causes):
        if not cause.is_users and len(same := lines.get(shape(cause.trace.exception), [])) == 1:
            counts[same[0]] += counts.pop(index)
    return [(causes[index][0], count) for index, count in counts.most_common()]


def _logged(log: ErrorLog, cause: ErrorCause, count: int, store_errors: list[LoggedError], left_out: int) -> Finding:
    trace, frame, total = cause.trace, cause.frame, log.answers.total()
    names = list(log.answers if len(log.answers) == 1 else dict(cause.operations.most_common()))
    sites = [_site("raised at" if cause.is_users else "raised in a library at", frame)] if frame else []
    if cause.is_users and frame and trace.calls and not frame.file.endswith(trace.calls[0].file):
        sites = [_site("called from", frame), _site("raised at", Frame(*trace.calls[0]))]
    place = f" at {frame.place}" if frame else ""
    place += f", {_code(sites[0].source)}" if cause.is_users and 0 < len(sites[0].source) <= 160 else ""
    times = f"{'' if log.whole else 'at least '}{'once' if count == 1 else counted(count, 'time')}"
    # The line that raised it says more than the value, and findings are pasted into tickets.
    stores = {error.store for error in store_errors} | _stores_behind(trace.exception)
    is_further = subject(cause.process) == cause.process
    sentences = [
        f"{_code(_without_values(trace.exception, stores))}{place}.",
        "" if cause.is_users else "Its stack has no line of yours.",
        f"{subject(cause.process)} logged it {times}{f', for {_listed(names)}' if names else ''}, "
        f"and {'the users got' if is_further else 'gave'} {counted(total, 'answer')} of 5xx in all.",
        f"It began as {_code(_without_values(trace.causes[-1].exception, stores))}." if _began_otherwise(cause) else "",
        *map(_store_said, store_errors[:1]),
        "" if log.whole else "The log was too long to read to its end.",
        f"The log has {counted(left_out, 'rarer cause')} too." if left_out > 0 else "",
    ]
    return Finding(
        kind="error",
        file=frame.file if frame else None,
        line=frame.line if frame else None,
        operation=names[0] if len(names) == 1 else None,
        message=" ".join(filter(None, sentences)),
        sites=sites,
        statements=_statements(store_errors),
    )


def _began_otherwise(cause: ErrorCause) -> bool:
    """A library that wraps its driver's error repeats the message, and a group has none of its own."""
    if not cause.trace.causes:
        return False
    kind, _, message = cause.trace.causes[-1].exception.partition(": ")
    return "ExceptionGroup" not in kind and (message or kind) not in cause.trace.exception


def _unexplained(log: ErrorLog, count: int) -> Finding:
    causes = [cause for cause, _ in log.causes.commonest()]
    left = log.answers - sum((cause.operations for cause in causes), Counter[str]())
    names = [name for name, _ in left.most_common()] if left.total() == count or len(left) == 1 else []
    complaint = None if causes else next(iter(log.complaints.commonest()), None)
    store_errors = [] if causes else [error for error, _ in log.store_errors.commonest()[:1]]
    answers = f"{counted(count, 'other answer' if causes else 'answer')} of 5xx"
    if names:
        answers += f" to {_listed(names)}"
    remedy = "Make it log each unhandled exception to stderr; Django does not with DEBUG off, unless LOGGING says so."
    if not log.has_log:
        lead, remedy = f"loadgen did not start the service, so it has no log of the {answers}.", "Look in its own log."
    elif complaint:
        lead = f"The service logged no stack trace for its {answers}, but {counted(complaint[1], 'line')} like "
        line = _without_repeated_values(complaint[0], log)
        lead, remedy = f"{lead}{_code(line)}.", "Log the stack too, and the line can be named."
    else:
        read = "" if log.whole else ", as far as its long log was read"
        lead = f"The service logged nothing about its {answers}{read}."
    example = next((each for each, _ in log.bodies.commonest() if each.name in names), None)
    body = _without_repeated_values(_gist(example.body), log) if example else ""
    said = f"The commonest was {example.status}{f', {_code(body)}' if body else ''}." if example else ""
    return Finding(
        kind="error",
        operation=names[0] if len(names) == 1 else None,
        message=" ".join(filter(None, [lead, said, *map(_store_said, store_errors), remedy])),
        statements=_statements(store_errors),
    )


def _without_repeated_values(text: str, log: ErrorLog) -> str:
    """Hides the values in a log line or an answer that repeats a store's error, perhaps as JSON or cut short."""
    for error, _ in log.store_errors.commonest():
        lead, *rest = (shown := _without_values(error.message, [error.store])).split("?")
        if rest and lead and (quoted := re.search(rf'{re.escape(lead)}\\?"', text)):
            return text[: quoted.start()] + shown
    return _without_values(text, _stores_behind(text))


def _stores_behind(text: str) -> set[str]:
    """Names the stores whose client library the text comes from."""
    return {name for name, kind in KINDS.items() if kind.log_reader and kind.log_reader.is_from_driver(text)}


def _without_values(text: str, stores: Iterable[str]) -> str:
    for store in sorted(stores):
        if reader := KINDS[store].log_reader:
            text = reader.without_values(text)
    return text


def _gist(body: str) -> str:
    title = re.search(r"<title>([^<]*)</title>", body[:4096])
    return shorten(" ".join((title[1] if title else body[:4096]).split()), 200)


def _store_said(error: LoggedError) -> str:
    statement = f" to {_code(shorten(error.statement, 200))}" if error.statement else ""
    return f"{KINDS[error.store].title} answered {_code(_without_values(error.message, [error.store]))}{statement}."


def _statements(errors: Iterable[LoggedError]) -> list[Statement]:
    return [Statement("failed", shorten(error.statement, 4000)) for error in errors if error.statement]


def _site(role: str, frame: Frame) -> Site:
    is_source = frame.file.endswith((".py", ".js", ".mjs", ".cjs", ".ts", ".go"))
    source = linecache.getline(frame.file, frame.line).strip() if is_source else ""
    return Site(role, frame.file, frame.line, frame.function, source if len(source) <= 500 else "")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(_code, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _code(text: str) -> str:
    return "`" + text.replace("`", "'") + "`"
