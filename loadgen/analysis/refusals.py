"""Whether a run did the work that it set out to do. A service that refuses a request cannot get it wrong."""

from collections.abc import Callable, Iterable, Mapping

from loadgen.analysis.tally import SENT_TO_LOGIN, Counts
from loadgen.history.operation import CONTENDED, Operation
from loadgen.results.figures import OTHER_NAMES
from loadgen.results.judgement import Judgement, inconclusive
from loadgen.wire.redirects import REDIRECTS

# No race gives these: the request was not logged in, or was not one that the endpoint takes.
MALFORMED = frozenset({401, 405, 407, 415, SENT_TO_LOGIN})
TOLERATED = 0.01
_MOST_NAMED = 3


def telling_statuses(counts: Counts, *, burst: bool, capped: bool) -> list[int]:
    """Lists the unexpected statuses that leave an operation untested, the commonest first."""
    seen = [status for status, _ in counts.unexpected.most_common()]
    refusals = [status for status in seen if status == SENT_TO_LOGIN or (status >= 400 and not capped)]
    if not counts.requests.ok:
        # A redirect to a log-in page is a 401 by another name.
        return [status for status in seen if status in refusals or (status in REDIRECTS and not capped)]
    telling = [status for status in refusals if (status in MALFORMED if burst else status not in CONTENDED)]
    return telling if sum(counts.unexpected[status] for status in telling) > TOLERATED * counts.requests.total else []


def find_refused(by_name: Mapping[str, Counts], *, burst: bool, caps: Callable[[str], bool]) -> dict[str, list[int]]:
    """Finds the operations that were left untested, the most refused first, each with its statuses."""
    # A check with no names caps every operation, also one that is simply broken and takes no part in the race.
    broken = _never_in_the_race(by_name) if caps(OTHER_NAMES) else set()
    found = {
        name: telling_statuses(counts, burst=burst, capped=caps(name) and name not in broken)
        for name, counts in by_name.items()
    }
    names = sorted(filter(found.get, found), key=lambda name: -_count(by_name[name], found[name]))
    return {name: found[name] for name in names}


def judge_refused(refused: Mapping[str, list[int]], by_name: Mapping[str, Counts], *, tasks: bool) -> Judgement:
    """`tasks` is False for a locustfile, which has its own way to accept a status."""
    named = list(refused)[:_MOST_NAMED]
    sentences = [_in_words(name, by_name[name], refused[name]) for name in named]
    if len(refused) > len(named):
        sentences.append(f"so were {len(refused) - len(named):,} more operations")
    statuses = sorted({status for name in named for status in refused[name]} - {SENT_TO_LOGIN})
    refusals, redirects = [each for each in statuses if each >= 400], [each for each in statuses if each < 400]
    if not tasks:
        remedy = "send it with catch_response=True and call success()"
    else:
        remedies = [f"add allow={refusals}"] if refusals else []
        if redirects:
            remedies.append(f"add follow=True or ok={redirects}")
        remedy = ", and ".join(remedies) or "add allow=302"
    examples = (by_name[name].unexpected_examples[status] for name in named for status in refused[name][:2])
    return inconclusive(f"{'; '.join(sentences)}. Mend the request, or if that is by design, {remedy}", examples)


def find_unanswered(by_name: Mapping[str, Counts]) -> list[str]:
    """Finds the names under which tasks waited on a WebSocket, and no message ever came."""
    return [name for name, counts in by_name.items() if counts.empty_waits and not counts.requests.ok]


def judge_unanswered(names: list[str]) -> Judgement:
    named = ", ".join(repr(name[:200]) for name in names[:_MOST_NAMED])
    return inconclusive(
        f"no message ever came for {named}: every wait was given up. Raise abandon_after=, or if no message should "
        "come, assert that receive() gives None"
    )


def any_overlap(operations: Iterable[Operation]) -> bool:
    """Whether two users ever had a request in flight together."""
    latest: Operation | None = None
    for operation in sorted(operations, key=lambda each: each.sent):
        if latest and operation.sent < latest.finished and operation.user != latest.user:
            return True
        if latest is None or operation.finished > latest.finished:
            latest = operation
    return False


def _never_in_the_race(by_name: Mapping[str, Counts]) -> set[str]:
    """Finds operations that were never ok and were refused as missing or forbidden, unlike any other's losers."""
    losing = {status for counts in by_name.values() if counts.requests.ok for status in counts.unexpected}
    suspect = (MALFORMED | {403, 404}) - losing
    return {name for name, counts in by_name.items() if not counts.requests.ok and counts.unexpected.keys() <= suspect}


def _count(counts: Counts, statuses: list[int]) -> int:
    return sum(counts.unexpected[status] for status in statuses)


def _in_words(name: str, counts: Counts, statuses: list[int]) -> str:
    subject = name if name == OTHER_NAMES else repr(name[:200])
    answers = ", ".join(
        f"{counts.unexpected[status]:,} {'sent to the log-in page' if status == SENT_TO_LOGIN else f'with {status}'}"
        for status in statuses[:5]
    )
    never = "" if counts.requests.ok else "never ok, and "
    share = f"{_count(counts, statuses):,} of {counts.requests.total:,} requests"
    return f"{subject} was {never}turned away in {share} ({answers})"
