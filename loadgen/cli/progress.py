"""Shows a run's progress on standard error: a live view in a terminal, and plain lines anywhere else."""

import bisect
import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from loadgen.report.terminal import say
from loadgen.report.text import milliseconds, one_line, printable
from loadgen.runner.live import Snapshot
from loadgen.runner.options import Progress
from loadgen.wording import counted, rate

LONGEST_SILENCE_S = 4.0
_FIGURES_WIDTH = 50


class _Shown(Progress):
    """Holds the latest progress in `_now`. The run's thread replaces it, and the thread that shows it only reads."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._now: str | Snapshot = "starting"

    def status(self, text: str) -> None:
        self._now = text

    def figures(self, snapshot: Snapshot) -> None:
        self._now = snapshot

    def note(self, text: str) -> None:
        say(self._console, text, "dim")


class LiveView(_Shown):
    figures_every_s = 0.5

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._spinner = Spinner("dots", style="green")
        self._live = Live(console=console, get_renderable=self._render, refresh_per_second=2, transient=True)

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        with self._live:
            yield

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        self._live.stop()
        yield
        self._live.start()

    def _render(self) -> RenderableType:
        now = self._now
        text = printable(now) if isinstance(now, str) else headline(now)
        self._spinner.update(text=Text(one_line(text, max(20, self._console.width - 3))))
        if isinstance(now, str):
            return self._spinner
        parts: list[RenderableType] = [self._spinner]
        if now.load.end_is_known:
            parts.append(
                Group(ProgressBar(now.load.seconds, now.elapsed_s, width=min(self._console.width, 72)), Text())
            )
        if now.rows:
            parts.append(table(now, self._console.width))
        return Group(*parts)


class PlainLines(_Shown):
    """Prints a line after each silence. It has its own thread, so it also prints while the run's is blocked."""

    figures_every_s = 1.0

    def __init__(self, console: Console, longest_silence_s: float = LONGEST_SILENCE_S) -> None:
        super().__init__(console)
        self._longest_silence_s = longest_silence_s
        self._began = self._spoke = time.monotonic()
        self._speaking = threading.RLock()

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        ended = threading.Event()
        thread = threading.Thread(target=self._break_silences, args=[ended], daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def note(self, text: str) -> None:
        with self._speaking:
            self._spoke = time.monotonic()
            super().note(text)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        with self._speaking:
            yield
            self._spoke = time.monotonic()

    def _break_silences(self, ended: threading.Event) -> None:
        while not ended.wait(self._spoke + self._longest_silence_s - time.monotonic()):
            with self._speaking:
                if (moment := time.monotonic()) >= self._spoke + self._longest_silence_s:
                    now = self._now
                    self.note(f"[{moment - self._began:.0f} s] {now if isinstance(now, str) else plain_line(now)}")


def progress_for(console: Console) -> LiveView | PlainLines:
    """Chooses how to show progress.

    A CI log with forced colours counts as a terminal to rich, but cannot be redrawn.
    """
    return LiveView(console) if console.is_interactive and sys.stderr.isatty() else PlainLines(console)


def headline(snapshot: Snapshot) -> str:
    load, elapsed_s = snapshot.load, snapshot.elapsed_s
    planned = f" of {round(load.seconds, 1):,g}" if load.end_is_known and elapsed_s < load.seconds else ""
    parts = [f"{elapsed_s:,.0f}{planned} s"]
    ends = list(itertools.accumulate(step.seconds for step in load.steps()))
    if len(ends) > 1 and elapsed_s < ends[-1]:
        parts.append(f"step {bisect.bisect(ends, elapsed_s) + 1} of {len(ends)}")
    busy = " busy" if load.scheduled or load.together else ""
    return f"{snapshot.title}: {', '.join(parts)}, {counted(snapshot.users, 'user')}{busy}"


def plain_line(snapshot: Snapshot) -> str:
    total = snapshot.total
    parts = [headline(snapshot), counted(total.requests, "request"), f"{rate(total.per_second)} a second"]
    parts += [f"p95 {milliseconds(total.p95_s)}"] if total.p95_s is not None else []
    parts += [f"{total.not_ok:,} not ok"] if total.not_ok else []
    most = max(snapshot.rows, key=lambda row: row.errors, default=total)
    where = f" ({most.errors:,} in {one_line(most.name, 60)})" if most.errors and len(snapshot.rows) > 1 else ""
    return ", ".join([*parts, counted(total.errors, "error") + where])


def table(snapshot: Snapshot, width: int) -> Table:
    shown = Table(box=None, pad_edge=False, header_style="dim")
    shown.add_column("operation", no_wrap=True)
    for header in ("requests", "a second", "p95", "not ok", "errors"):
        shown.add_column(header, justify="right", no_wrap=True, min_width=8 if header == "p95" else None)
    for row in [*snapshot.rows, snapshot.total] if len(snapshot.rows) > 1 else snapshot.rows:
        shown.add_row(
            Text(one_line(row.name, max(12, min(60, width - _FIGURES_WIDTH)))),
            f"{row.requests:,}",
            rate(row.per_second),
            milliseconds(row.p95_s),
            Text(f"{row.not_ok:,}", "yellow" if row.not_ok else ""),
            Text(f"{row.errors:,}", "bold red" if row.errors else ""),
        )
    return shown
