"""The two sides of a comparison: variants, URLs, or a variant now and at a git revision."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from loadgen.commands.compare.revision.old_service import Revision
from loadgen.commands.compare.revision.worktree import check_out
from loadgen.commands.compare.statistics.answers import SideAnswers
from loadgen.errors import StageError, UsageError
from loadgen.results.result import VariantResult
from loadgen.runner.context import Run
from loadgen.runner.scorecard import TASKS, Scorecard, is_users
from loadgen.runner.session import Session
from loadgen.runner.watchers.base import Watcher
from loadgen.runner.watchers.hang import HangWatcher
from loadgen.scenario.loads import Load
from loadgen.scenario.parts import Variant
from loadgen.stage.plan import Plan
from loadgen.stores.kinds import stores_of

WORKING_TREE = "working tree"


@dataclass(frozen=True)
class Named:
    """Two sides that the user named. Each is a variant or a URL."""

    baseline: str
    candidate: str

    def words(self) -> list[str]:
        return [self.baseline, self.candidate]


@dataclass(frozen=True)
class Against:
    revision: str
    variant: str | None = None

    def words(self) -> list[str]:
        return ["--against", self.revision, *(["--variant", self.variant] if self.variant else [])]


@dataclass(frozen=True)
class Side:
    """The baseline or the candidate. The name on its scorecard tells the two apart."""

    card: Scorecard
    revision: Revision | None = None
    answers: SideAnswers = field(default_factory=SideAnswers)

    @property
    def name(self) -> str:
        return self.card.plan.name

    @contextlib.asynccontextmanager
    async def session(
        self, run: Run, part: str, seed: int, watchers: Sequence[Watcher] = (), beside: bool = False
    ) -> AsyncIterator[Session]:
        """Starts a fresh stage of this side."""
        watchers = [HangWatcher(run), *watchers]
        card, scenario = self.card, self.revision.scenario if self.revision else None
        earlier, folder = card.result(), card.folder
        opening = run.session(card, part=part, watchers=watchers, beside=beside, scenario=scenario, seed=seed)
        async with contextlib.AsyncExitStack() as stack:
            try:
                own = await stack.enter_async_context(opening)
            except StageError as error:
                if not self.revision:
                    raise
                raise StageError(f"At {self.name}, which has only the files that git tracks: {error}") from None
            yield own
            if self.revision:
                self.revision.note_processes(own.stage)
        if self.revision:
            self.revision.require_old_code()
        # Every stage has a round 0 and a round 1, so the card must keep the folder that its evidence is from.
        if earlier.verdict == "fail" or (earlier.problems() and card.result().verdict != "fail"):
            card.folder = folder

    @contextlib.contextmanager
    def staging(self, run: Run) -> Iterator[None]:
        """Gives the sessions that are opened inside it this side's schema, setup command and workers."""
        current = run.scenario
        run.scenario = self.revision.scenario if self.revision else current
        try:
            yield
        finally:
            run.scenario = current


def breaks_a_users_check(variant: VariantResult) -> bool:
    """Says whether a check or an invariant of the scenario failed. A task's assert does not count."""
    return any(check.verdict == "fail" and is_users(check) and check.name != TASKS for check in variant.checks)


async def make_sides(run: Run, wanted: Named | Against, load: Load) -> tuple[Side, Side]:
    if isinstance(wanted, Against):
        return await _revisions(run, wanted, load)
    baseline, candidate = _plan(run, wanted.baseline), _plan(run, wanted.candidate)
    if baseline.url or candidate.url:
        run.result.notes.append("A service given by URL is not restarted, so its state carries over between pairs.")
    renamed = replace(candidate, name=f"{candidate.name} again") if candidate.name == baseline.name else candidate
    return Side(run.scorecard(baseline, load)), Side(run.scorecard(renamed, load))


def _plan(run: Run, name: str) -> Plan:
    scenario = run.scenario
    if name in scenario.variants or not name.startswith(("http://", "https://")):
        return run.plan(name)
    if parts := [store.title for store in stores_of(scenario) if store.private]:
        raise UsageError(
            f"A service that is already up does not use this scenario's private {' and '.join(parts)}, so the checks "
            "would look in the wrong place. Compare variants, or give the scenario that service's own stores."
        )
    variant = Variant(url=name)
    url = urlsplit(name)
    # The name becomes a folder's, so it leaves out the places where credentials stand.
    return run.plan(f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}", variant)


async def _revisions(run: Run, wanted: Against, load: Load) -> tuple[Side, Side]:
    plan = run.plan(run.only_variant(wanted.variant))
    if plan.url:
        raise UsageError(
            "--against starts the service from a revision, so it needs a Service with a command, not a URL."
        )
    # The candidate comes first, so that the result's git revision is read from the user's checkout.
    candidate = Side(run.scorecard(replace(plan, name=WORKING_TREE), load))
    run.options.progress.status(f"{wanted.revision}: checking out")
    revision = Revision(check_out(plan.cwd, wanted.revision, run.workspace), run.scenario, plan, run.workspace)
    return Side(run.scorecard(revision.plan, load), revision), candidate
