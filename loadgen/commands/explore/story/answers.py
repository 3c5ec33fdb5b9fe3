"""Describes the answers that a race and each serial order gave."""

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from loadgen.commands.explore.oracle.facts import ANSWERS, OF_HTTP, Request, plain
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.schedules import Actor
from loadgen.commands.explore.story.evidence import RaceEvidence
from loadgen.commands.explore.story.values import Redact, as_text, cut, differing_parts, masked, numbered
from loadgen.drive.messages import AnswerHead
from loadgen.results.races import Difference

_Contents = dict[tuple[Outcome, Request], str]


def in_answers(evidence: RaceEvidence, names: Collection[str], redact: Redact) -> Iterator[Difference]:
    """Yields one for the tasks that raced, and one for each onlooker. Of the requests in `names`, it shows contents."""
    runs = [evidence.raced, evidence.a_then_b, evidence.b_then_a]
    groups = {ANSWERS: list(evidence.schedule.actors)}
    groups |= {f"{each.task}, afterwards": [each] for each in evidence.onlookers}
    rows = {what: _row(runs, actors, names, redact) for what, actors in groups.items()}
    differing = {what: texts for what, texts in rows.items() if len(set(texts)) > 1}
    if not names:
        differing = {what: texts for what, texts in differing.items() if texts[0] not in texts[1:]}
    elif not differing:
        differing = {ANSWERS: [f"{rows[ANSWERS][0]} (with another value)", *rows[ANSWERS][1:]]}
    for what, (raced, first, second) in differing.items():
        yield Difference(store=ANSWERS, what=what, raced=raced, a_then_b=first, b_then_a=second)


def _row(runs: Sequence[Outcome], actors: Sequence[Actor], names: Collection[str], redact: Redact) -> list[str]:
    """Says no more than it takes to tell the race apart: statuses, then contents, then which hidden ones are equal."""
    texts = [_answers(run, actors, {}) for run in runs]
    if names and texts[0] in texts[1:]:
        contents = _contents(runs, actors, names, redact)
        texts = [_answers(run, actors, contents) for run in runs]
        keys = sorted(contents, key=lambda each: runs.index(each[0]))
        bodies = [(run.operations[who][at].body, _head(run, (who, at)).location) for run, (who, at) in keys]
        cookies = [plain(_head(*each).cookies) for each in keys]
        for hidden, noun in ((bodies, "value"), (cookies, "cookie value")):
            if len(set(texts)) == 1:
                contents = dict(zip(keys, numbered([contents[each] for each in keys], hidden, noun), strict=True))
                texts = [_answers(run, actors, contents) for run in runs]
    return texts


def _contents(runs: Sequence[Outcome], actors: Sequence[Actor], names: Collection[str], redact: Redact) -> _Contents:
    """Gives the Location, the cookies' names, the headers that differ and the body of each such answer, in each run."""
    bodies: dict[Request, dict[Outcome, Any]] = collections.defaultdict(dict)
    for run in runs:
        for actor in actors:
            for index, each in enumerate(run.operations.get(actor, ())):
                if each.name in names:
                    body = cut(each.body, len(each.body) - 1) if each.truncated else each.body.strip()
                    bodies[actor, index][run] = masked(_opened(redact(body)), [], redact)
    contents: _Contents = {}
    for request, by_run in bodies.items():
        heads = [_head(run, request) for run in by_run]
        for run, head, part in zip(by_run, heads, differing_parts(list(by_run.values())), strict=True):
            headers = (
                f"({name}: {value})"
                for name, value in head.headers.items()
                if name not in OF_HTTP and any(each.headers.get(name) != value for each in heads)
            )
            cookies = (f"({'sets' if value else 'deletes'} cookie {name})" for name, value in head.cookies.items())
            contents[run, request] = " ".join(filter(None, [*map(redact, [head.location, *cookies, *headers]), part]))
    return contents


def _head(run: Outcome, request: Request) -> AnswerHead:
    return run.heads.get(request, AnswerHead())


def _opened(body: str) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError):
        return body


def _answers(run: Outcome, actors: Sequence[Actor], contents: _Contents) -> str:
    def told(actor: Actor) -> Iterator[str]:
        for index, each in enumerate(run.operations.get(actor, ())):
            content = contents.get((run, (actor, index)), "")
            yield as_text(f"{each.status or each.error or 'no answer'} {content}".strip())

    texts = [cut(", ".join(told(actor))) or "no answer" for actor in actors]
    if len(actors) == 1:
        return texts[0]
    if len(actors) > 2:
        return cut("; ".join(f"{count} got {text}" for text, count in sorted(collections.Counter(texts).items())))
    return "; ".join(f"{name}: {text}" for name, text in zip("AB", texts, strict=True))
