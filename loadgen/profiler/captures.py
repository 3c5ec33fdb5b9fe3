"""Saves samples to the run folder, as flame graphs and speedscope files. Every name passes through the redactor."""

import json
from collections import defaultdict
from functools import cache, partial

import msgspec

from loadgen.probe.code import Code, Frame, Stack
from loadgen.profiler.call_tree import SUFFIX, CallTree, Function, call_tree
from loadgen.profiler.flame import flame_graph
from loadgen.profiler.spy import RATE, Thread
from loadgen.profiler.watch import ProfileEvidence
from loadgen.redaction.redactor import Redactor
from loadgen.results.findings import Capture
from loadgen.results.folder import RunFolder, slug

Seconds = dict[Stack, float]


def all_time(evidence: ProfileEvidence) -> Seconds:
    """Adds up all threads, and the tasks that waited for a lock or a pool, which are on no thread's stack."""
    return _merged(evidence.samples.wall) | _waiting(evidence, tasks_only=True)


class CaptureWriter:
    def __init__(self, folder: RunFolder, redactor: Redactor) -> None:
        self._folder, self._redactor = folder, redactor
        self._clean = cache(redactor.text)

    def save(self, variant: str, evidence: ProfileEvidence, code: Code | None = None) -> list[Capture]:
        samples = evidence.samples
        views = {
            "cpu": ("threads on the CPU", _merged(samples.cpu)),
            "gil": ("threads holding the GIL", _merged(samples.gil)),
            "wall": ("all threads, running or blocked", _merged(samples.wall)),
            "waits": ("waiting for locks and pools, by what the holder was doing", _waiting(evidence)),
        }
        captures, describe = [], partial(self._describe, code or Code([]))
        for view, (about, stacks) in views.items():
            if stacks:
                title = self._clean(f"{variant}: {about}")
                # The probe times each wait, where py-spy takes samples.
                timed = view == "waits"
                tree = call_tree(stacks if timed else _sampled(stacks), "seconds" if timed else "samples", describe)
                captures.append(Capture(kind="flamegraph", title=title, path=self._draw(variant, view, tree, title)))
                path = self._write(variant, f"{view}.speedscope.json", self._speedscope(stacks, title))
                captures.append(Capture(kind="speedscope", title=title, path=path))
        return captures

    def save_differential(
        self, baseline: tuple[str, Seconds], candidate: tuple[str, Seconds], *, code: Code | None = None
    ) -> Capture:
        title = self._clean(f"{candidate[0]} against {baseline[0]}: threads and waiting tasks")
        describe = partial(self._describe, code or Code([]))
        tree = call_tree(_sampled(candidate[1]), "samples", describe, _sampled(baseline[1]))
        return Capture(kind="differential", title=title, path=self._draw(candidate[0], "differential", tree, title))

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

    def _draw(self, variant: str, view: str, tree: CallTree, title: str) -> str:
        path = self._write(variant, f"{view}.svg", flame_graph(tree, title))
        self._folder.write_text(path.removesuffix(".svg") + SUFFIX, json.dumps(msgspec.to_builtins(tree)))
        return path

    def _describe(self, code: Code, frame: Frame) -> Function:
        return Function(self._clean(frame.qualified), self._clean(frame.file), code.is_users(frame))

    def _speedscope(self, stacks: Seconds, title: str) -> str:
        indexes: dict[Frame, int] = {}
        samples = [[indexes.setdefault(frame, len(indexes)) for frame in reversed(stack)] for stack in stacks]
        frames = [
            {"name": self._clean(frame.qualified), "file": self._clean(frame.file), "line": frame.line}
            for frame in indexes
        ]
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


def _sampled(stacks: Seconds) -> dict[Stack, float]:
    return {stack: seconds * RATE for stack, seconds in stacks.items()}


def _waiting(evidence: ProfileEvidence, *, tasks_only: bool = False) -> Seconds:
    stacks: Seconds = defaultdict(float)
    for waits in evidence.waits:
        if not (tasks_only and waits.name.startswith("threading")):
            for charge in waits.charges:
                stacks[(*charge.doing, Frame("", 0, f"waiting for {waits.name}, whose holder is in"))] += charge.seconds
    return stacks
