"""Reads what a report takes from the run folder besides result.json.

A folder may come from someone else, so no path in it leads outside it, and no picture in it brings a script along.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import msgspec
from markupsafe import Markup

from loadgen.analysis.timeline import RoundSeries, Timeline
from loadgen.profiler.call_tree import SUFFIX, CallTree
from loadgen.results.findings import Capture
from loadgen.results.folder import HISTORY
from loadgen.results.result import VariantResult

EMBEDDED_BYTES = 6 * 2**20
_SHAPES = {"g", "rect", "text", "title"}
_GEOMETRY = {"viewBox", "x", "y", "width", "height", "font-family", "font-size", "stroke-width"}


@dataclass(frozen=True)
class Shown:
    """A capture is shown in the viewer, as a picture, as text or as a link. No `href` means its file is missing."""

    capture: Capture
    href: str | None
    tree: CallTree | None = None
    svg: Markup | None = None
    text: str | None = None


class Contents:
    def __init__(self, folder: Path, out: Path) -> None:
        """Links are relative to `out`, where the report goes."""
        self._folder, self._out = folder.resolve(), out.resolve()
        self._room_bytes = EMBEDDED_BYTES

    def rounds(self, variant: VariantResult, *, listed_only: bool) -> tuple[list[RoundSeries], list[str]]:
        """Returns the series of a variant's rounds, and what was wrong with the histories behind them.

        A history can hold rounds that the variant does not list: one that broke off, or other steps of a search.
        """
        folders = filter(None, [*(round.folder for round in variant.rounds), variant.folder])
        starts_s: dict[str, dict[int, float]] = {folder: {} for folder in folders}
        for round in variant.rounds:
            starts_s.get(round.folder, {})[round.index] = round.started_s
        timeline, problems = self._read(starts_s, listed_only)
        for round in variant.rounds:
            timeline.lengthen(round.folder, round.index, round.duration_s)
        return timeline.series(), problems

    def stage_rounds(self, folder: str) -> tuple[list[RoundSeries], list[str]]:
        """Does the same for a step of a capacity search, of which result.json lists no rounds."""
        timeline, problems = self._read({folder: {}}, False)
        return timeline.series(), problems

    def files(self, folder: str) -> dict[str, str]:
        """Returns links to a stage's history, its logs and what its checks read."""
        history = self._find(f"{folder}/{HISTORY}")
        paths = [history, *sorted(history.parent.glob("*.log"))] if history else []
        links = {path.name: self._href(path) for path in paths}
        if read := self._find(f"{folder}/checks.jsonl"):
            links["what the checks read"] = self._href(read)
        return links

    def parts(self) -> dict[str, str]:
        """Returns links to the reports of the runs inside this one."""
        return {path.parent.name: self._href(path) for path in sorted(self._folder.glob("variants/*/report.html"))}

    def part_holding(self, folder: str) -> str | None:
        """Returns a link to the report of the run inside this one that has this folder."""
        inside = Path(folder).parts
        return self.parts().get(inside[1]) if len(inside) > 1 else None

    def capture(self, capture: Capture) -> Shown:
        """An older run folder has a flame graph's picture, but not its tree."""
        if not (path := self._find(capture.path)):
            return Shown(capture, None)
        tree = self._find(capture.path.removesuffix(".svg") + SUFFIX)
        href, size = self._href(path), (tree or path).stat().st_size
        if capture.kind == "speedscope" or size > self._room_bytes:
            return Shown(capture, href)
        self._room_bytes -= size
        try:
            if capture.kind == "stacks":
                return Shown(capture, href, text=path.read_text(encoding="utf-8", errors="replace"))
            if tree:
                return Shown(capture, href, tree=msgspec.json.decode(tree.read_bytes(), type=CallTree))
            return Shown(capture, href, svg=_picture(path))
        except (OSError, ValueError, RecursionError, ElementTree.ParseError, msgspec.DecodeError):
            return Shown(capture, href)

    def _read(self, folders: dict[str, dict[int, float]], listed_only: bool) -> tuple[Timeline, list[str]]:
        timeline, problems = Timeline(), []
        for folder, starts_s in folders.items():
            name = f"{folder}/{HISTORY}"
            try:
                if path := self._find(name):
                    timeline.read(path, folder, starts_s, listed_only=listed_only)
                elif starts_s:
                    problems.append(f"{name} is not in the run folder, so it is not charted.")
            except (OSError, ValueError, OverflowError, msgspec.DecodeError) as error:
                problems.append(f"{name} could not be read to its end, so the charts are not whole: {error}")
        return timeline, problems

    def _find(self, name: str) -> Path | None:
        try:
            path = (self._folder / name).resolve()
            return path if path.is_relative_to(self._folder) and path.is_file() else None
        except (OSError, ValueError, RuntimeError):
            return None

    def _href(self, path: Path) -> str:
        return quote(os.path.relpath(path, self._out), errors="surrogateescape")


def _picture(path: Path) -> Markup:
    """Copies an SVG's plain shapes. They go inline, not as an image, so that hovering shows a frame's whole name."""

    def copy(source: ElementTree.Element, tag: str) -> ElementTree.Element:
        kept = {name: value for name, value in source.items() if name in _GEOMETRY or _is_colour(name, value)}
        element = ElementTree.Element(tag, kept)
        element.text = source.text
        children = ((child, child.tag.rpartition("}")[2]) for child in source if tag != "title")
        element.extend([copy(child, name) for child, name in children if name in _SHAPES])
        return element

    return Markup(ElementTree.tostring(copy(ElementTree.parse(path).getroot(), "svg"), encoding="unicode"))


def _is_colour(name: str, value: str) -> bool:
    return name in ("fill", "stroke") and re.fullmatch(r"#?\w+|rgb\([\d, ]+\)", value) is not None
