"""Finds the line and the operation that a statement or a call comes from."""

import ast
import linecache
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from loadgen.probe.code import Frame, syntax_nodes
from loadgen.probe.locate import Sender
from loadgen.profiler.explain.totals import OperationTotals
from loadgen.profiler.traffic import StepShape, Traffic
from loadgen.results.findings import Finding, Site
from loadgen.stores.kinds import is_database

_PLACEHOLDER = re.compile(r"\$\d+|\?")
_LONGEST_QUOTE = 200
_COLUMNS = re.compile(r"^(select(?: distinct)?) .{40,}? (from )", re.IGNORECASE)


class Origin(NamedTuple):
    """`frame` is the line to change, `library` the library's line beside it, and `classes` the user's that ran it."""

    frame: Frame | None = None
    library: Frame | None = None
    operation: str | None = None
    classes: tuple[Frame, ...] = ()

    @classmethod
    def of(cls, sender: Sender | None, operation: str | None) -> "Origin":
        if not sender:
            return cls(operation=operation)
        classes = () if sender.user else sender.classes[:2]
        return cls(sender.frame, sender.library if sender.user else None, operation, classes)

    def quote(self, text: str) -> str:
        """Quotes a step and says where it is sent from. A line that spells the step out is not quoted as well."""
        frame, said = self.frame, quote(text)
        if frame:
            spelt_out = _squeeze(_PLACEHOLDER.split(text)[0])[:40] in _squeeze(frame.source)
            said += f" at {frame.place}" if spelt_out else f" from {frame.quote()}"
        classes = " under ".join(f"{each.function} ({each.place})" for each in self.classes)
        return f"{said}, for {classes}" if classes else said

    def sites(self, role: str) -> list[Site]:
        frames = [(role, self.frame), ("through", self.library), *(("for", each) for each in self.classes)]
        return [frame.site(role) for role, frame in frames if frame]

    def place(self, finding: Finding, role: str = "sent at") -> Finding:
        file, line = (self.frame.file, self.frame.line) if self.frame else (None, None)
        sites = self.sites(role) + finding.sites
        return msgspec.structs.replace(finding, file=file, line=line, operation=self.operation, sites=sites)


class Sources:
    """Asks the tap first. Failing that, it looks for a statement's text in the user's files that were `seen` to run."""

    def __init__(
        self,
        seen: Iterable[Frame],
        traffic: Traffic | None = None,
        operations: dict[str, OperationTotals] | None = None,
    ) -> None:
        self.traffic, self.operations = traffic or Traffic(), operations or {}
        self._seen = set(seen)
        files = sorted({frame.file for frame in self._seen})
        self._lines = [
            (Frame(file, number, ""), _squeeze(text))
            for file in files
            for number, text in enumerate(linecache.getlines(file), 1)
            if not text.lstrip().startswith("#")
        ]
        self._strings = [string for file in files for string in _strings(file)]

    @property
    def only_operation(self) -> str | None:
        return next(iter(self.operations)) if len(self.operations) == 1 else None

    def of_shape(self, shape: StepShape, operation: str | None = None) -> Origin:
        """Finds where a shape is sent from: in `operation`, or else in the one that sends it most under this load."""
        sent: Counter[str] = Counter()
        senders = {}
        for name, request in self.traffic.typical().items():
            for step in request.steps:
                if step.shape is shape and name in self.operations:
                    sent[name] += self.operations[name].requests
                    senders[name] = step.sender
        operation = operation or max(sent, key=sent.__getitem__, default=self.only_operation)
        origin = Origin.of(senders.get(operation or "") or shape.sender, operation)
        return origin if origin.frame or not shape.kind.speaks_sql else origin._replace(frame=self.find(shape.text))

    def of_statement(self, sql: str) -> Origin:
        shape = self.traffic.find(sql)
        return self.of_shape(shape) if shape else Origin(self.find(sql), operation=self.only_operation)

    def completed(self, finding: Finding) -> Finding:
        """Adds the operation and the line to a finding that was made before the tasks ran alone."""
        if finding.operation or not (
            is_database(finding.kind) or finding.kind in ("idle-transaction", "deadlock", "hang")
        ):
            return finding
        origins = [self.of_statement(statement.sql) for statement in finding.statements]
        if origins and origins[0].frame and not finding.file:
            return origins[0].place(finding, "statement at")
        operation = origins[0].operation if origins else self.operation_at(finding.file, finding.line)
        return msgspec.structs.replace(finding, operation=operation)

    def operation_at(self, file: str | None, line: int | None) -> str | None:
        """Names the one operation whose steps came from the function that this line is in, or through it."""
        functions = {(frame.file, frame.function) for frame in self._seen if (frame.file, frame.line) == (file, line)}
        names = {
            request.name
            for request in self.traffic.alone
            for step in request.steps
            if step.sender and any((frame.file, frame.function) in functions for frame in step.sender.stack)
        }
        return names.pop() if len(names) == 1 else self.only_operation

    def find(self, sql: str) -> Frame | None:
        """Finds the one line or string with the text. Drivers rewrite parameters, so the part before one will do."""
        running = {(frame.file, frame.line) for frame in self._seen}
        for text in (_squeeze(sql), _squeeze(_PLACEHOLDER.split(sql)[0])):
            found = [frame for frame, line in self._lines if len(text) >= 10 and text in line]
            found = found or [frame for frame, string in self._strings if len(text) >= 10 and text in string]
            found = [frame for frame in found if (frame.file, frame.line) in running] or found
            if len(found) == 1:
                return found[0]
        return None


def _strings(file: str) -> list[tuple[Frame, str]]:
    """Lists the string constants that span lines, other than docstrings, each at its first line."""
    nodes = syntax_nodes(file)
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [
        (Frame(file, node.lineno, ""), _squeeze(node.value))
        for node in nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if node.end_lineno != node.lineno and node not in docstrings
    ]


def _squeeze(text: str) -> str:
    return " ".join(text.lower().split()).rstrip(";")


def quote(sql: str) -> str:
    """A long statement loses its list of columns first, and then its middle: the table and the filter matter."""
    if len(sql) > _LONGEST_QUOTE // 2:
        sql = _COLUMNS.sub(r"\1 ... \2", sql)
    if len(sql) > _LONGEST_QUOTE:
        half = _LONGEST_QUOTE // 2
        where = sql.lower().find(" where ", half)
        end = sql[where + 1 :] if where > 0 else sql[-half:].partition(" ")[2]
        end = f"{end[:half].rpartition(' ')[0]} ..." if len(end) > half else end
        sql = f"{sql[:half].rpartition(' ')[0]} ... {end}"
    return f"`{sql}`"
