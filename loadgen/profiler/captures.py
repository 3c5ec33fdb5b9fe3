"""Saves samples to the run folder, as flame graphs and speedscope files. Every name passes through the redactor."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path

from loadgen.profiler.code import Frame, Stack
from loadgen.profiler.flame import Folded, differential, flame_graph
from loadgen.profiler.spy import RATE, Thread
from loadgen.profiler.watch import Evidence
from loadgen.redaction.redactor import Redactor
from loadgen.results.findings import Capture
from loadgen.results.folder import RunFolder, slug

Seconds = dict[Stack, float]


def all_time(evidence: Evidence) -> Seconds:
    """Threads, running or not, and the tasks that waited for a lock or a pool, which are on no thread's stack."""
    return _merged(evidence.samples.wall) | _waiting(evidence, tasks_only=True)


class CaptureWriter:
    def __init__(self, folder: RunFolder, redactor: Redactor) -> None:
        self._folder, self._redactor = folder, redactor
        self._clean = cache(redactor.text)

    def save(self, variant: str, evidence: Evidence) -> list[Capture]:
        samples = evidence.samples
        views = {
            "cpu": ("threads on the CPU", _merged(samples.cpu)),
            "gil": ("threads holding the GIL", _merged(samples.gil)),
            "wall": ("all threads, running or blocked", _merged(samples.wall)),
            "waits": ("waiting for locks and pools, by what the holder was doing", _waiting(evidence)),
        }
        captures = []
        for view, (about, stacks) in views.items():
            if stacks:
                title = self._clean(f"{variant}: {about}")
                graph = flame_graph(self._fold(stacks, lines=True), title)
                captures.append(
                    Capture(kind="flamegraph", title=title, path=self._write(variant, f"{view}.svg", graph))
                )
                path = self._write(variant, f"{view}.speedscope.json", self._speedscope(stacks, title))
                captures.append(Capture(kind="speedscope", title=title, path=path))
        return captures

    def save_differential(self, baseline: tuple[str, Seconds], candidate: tuple[str, Seconds]) -> Capture:
        title = self._clean(f"{candidate[0]} against {baseline[0]}: threads and waiting tasks")
        # Without line numbers, which an edit shifts between two revisions.
        graph = differential(self._fold(baseline[1], lines=False), self._fold(candidate[1], lines=False), title)
        return Capture(kind="differential", title=title, path=self._write(candidate[0], "differential.svg", graph))

    def save_stacks(self, variant: str, text: str) -> Capture:
        path = self._write(variant, "stacks.txt", self._redactor.text(text))
        return Capture(kind="stacks", title=self._clean(f"{variant}: threads and tasks when requests hung"), path=path)

    def _write(self, variant: str, suffix: str, text: str) -> str:
        name, copy = f"captures/{slug(self._clean(variant))}", 1
        path = f"{name}-{suffix}"
        while (self._folder.path / path).exists():
            copy += 1
            path = f"{name}-{copy}-{suffix}"
        self._folder.write_text(path, text)
        return path

    def _fold(self, stacks: Seconds, *, lines: bool) -> Folded:
        def label(frame: Frame) -> str:
            place = frame.place if lines else Path(frame.file).name
            return self._clean(f"{frame.function} ({place})" if frame.file else frame.function)

        folded: dict[tuple[str, ...], float] = defaultdict(float)
        for stack, seconds in stacks.items():
            folded[tuple(map(label, reversed(stack)))] += seconds
        return folded

    def _speedscope(self, stacks: Seconds, title: str) -> str:
        indexes: dict[Frame, int] = {}
        samples = [[indexes.setdefault(frame, len(indexes)) for frame in reversed(stack)] for stack in stacks]
        frames = [{"name": self._clean(name), "file": self._clean(file), "line": line} for file, line, name in indexes]
        weights = list(stacks.values())
        profile = {"type": "sampled", "name": title, "unit": "seconds", "startValue": 0, "endValue": sum(weights)}
        return json.dumps(
            {
                "$schema": "https://www.speedscope.app/file-format-schema.json",
                "name": title,
                "exporter": "loadgen",
                "shared": {"frames": frames},
                "profiles": [profile | {"samples": samples, "weights": weights}],
            }
        )


def _merged(threads: list[Thread]) -> Seconds:
    stacks: Seconds = defaultdict(float)
    for thread in threads:
        for stack, count in thread.samples.items():
            stacks[stack] += count / RATE
    return stacks


def _waiting(evidence: Evidence, *, tasks_only: bool = False) -> Seconds:
    stacks: Seconds = defaultdict(float)
    for waits in evidence.waits:
        if not (tasks_only and waits.name.startswith("threading")):
            for charge in waits.charges:
                stacks[(*charge.doing, Frame("", 0, f"waiting for {waits.name}, whose holder is in"))] += charge.seconds
    return stacks
