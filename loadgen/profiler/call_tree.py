"""Merges stacks into the tree that a flame graph draws. It is saved beside the picture, for report.html to show."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Literal

import msgspec

from loadgen.probe.code import Frame, Stack

SUFFIX = ".tree.json"
_DEEPEST = 200

Weights = Mapping[Stack, float]
Unit = Literal["samples", "seconds"]


class Function(msgspec.Struct, frozen=True):
    """`own` says that it is the user's code. One with no `file` is a heading, such as "waiting for a lock"."""

    name: str
    file: str = ""
    own: bool = False


class CallNode(msgspec.Struct, array_like=True):
    """`function` indexes the tree's functions. `weight` includes the children's, and so does `baseline`."""

    function: int
    line: int
    weight: float
    baseline: float
    children: list["CallNode"]


class CallTree(msgspec.Struct):
    """It is a differential if its root has a `baseline`."""

    unit: Unit
    functions: list[Function]
    root: CallNode

    def label(self, node: CallNode) -> str:
        function = self.functions[node.function]
        return f"{function.name} ({PurePath(function.file).name}:{node.line})" if function.file else function.name


def call_tree(
    stacks: Weights, unit: Unit, describe: Callable[[Frame], Function], baseline: Weights | None = None
) -> CallTree:
    """Against a `baseline`, frames match whatever their line and folder, which differ between two revisions.

    Such a node shows the line of its heaviest stack: the candidate's, if the candidate has the node at all.
    """
    tree = CallTree(unit, [Function("all")], CallNode(0, 0, 0, 0, []))
    indexes: dict[Function, int] = {}
    known: dict[Frame, int] = {}

    def index(frame: Frame) -> int:
        if frame not in known:
            key = function = describe(frame)
            if baseline is not None:
                key = msgspec.structs.replace(function, file=PurePath(function.file).name)
            if key not in indexes:
                indexes[key] = len(tree.functions)
                tree.functions.append(function)
            known[frame] = indexes[key]
        return known[frame]

    def grow(node: CallNode, depth: int, through: list[tuple[Stack, float, float]]) -> CallNode:
        node.weight = round(sum(weight for _, weight, _ in through), 6)
        node.baseline = round(sum(weight for _, _, weight in through), 6)
        groups = defaultdict(list)
        for each in through:
            if depth < min(len(each[0]), _DEEPEST):
                frame = each[0][-1 - depth]
                groups[index(frame), frame.line if baseline is None else 0].append(each)
        for (function, _), group in groups.items():
            heaviest = max(group, key=lambda each: each[1:])[0]
            node.children.append(grow(CallNode(function, heaviest[-1 - depth].line, 0, 0, []), depth + 1, group))
        node.children.sort(key=tree.label)
        return node

    sides = [(stack, weight, 0.0) for stack, weight in stacks.items() if weight > 0]
    grow(tree.root, 0, sides + [(stack, 0.0, weight) for stack, weight in (baseline or {}).items() if weight > 0])
    return tree
