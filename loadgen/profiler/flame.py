"""Draws a call tree as an SVG flame graph that needs no scripts. Hovering shows a frame's figures."""

import re
from collections.abc import Iterator
from html import escape

from loadgen.profiler.call_tree import CallNode, CallTree

_WIDTH, _ROW, _TOP, _CHARACTER = 1200, 17, 48, 6.7
_NOT_XML = re.compile("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_DARK = "@media (prefers-color-scheme: dark) { svg > rect { fill: #13161b } svg > text { fill: #e3e7ed } }"
_OWN, _LIBRARY = "rgb(245,170,90)", "rgb(200,208,220)"


def flame_graph(tree: CallTree, title: str) -> str:
    if tree.root.baseline:
        legend = "Red has a larger share of the samples in the candidate, blue in the baseline. Width is both together."
    else:
        legend = f"Width is the share of {tree.root.weight:,g} {tree.unit}. Callers are above. Your code is orange."
    placed = list(_place(tree, tree.root, 0, 0))
    height = _TOP + _ROW * (1 + max((depth for *_, depth in placed), default=0))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" font-family="monospace" '
        f'font-size="11"><style>{_DARK}</style><rect width="{_WIDTH}" height="{height}" fill="white"/>'
        f'<text x="4" y="18" font-size="15">{_text(title)}</text><text x="4" y="37">{legend}</text>'
    ]
    for node, x, width, depth in placed:
        (colour, figure), name, y = _colour_and_figure(tree, node), tree.label(node), _TOP + depth * _ROW
        room = int((width - 6) / _CHARACTER)
        label = name if len(name) <= room else name[: room - 1] + "…" if room > 3 else ""
        parts.append(
            f'<g><title>{_text(name)}: {figure}</title><rect x="{x:.1f}" y="{y}" width="{width:.1f}" '
            f'height="{_ROW - 1}" fill="{colour}" stroke="white" stroke-width="0.4"/>'
            f'<text x="{x + 3:.1f}" y="{y + 12}">{_text(label)}</text></g>'
        )
    return "\n".join([*parts, "</svg>\n"])


def _shares(tree: CallTree, node: CallNode) -> tuple[float, float]:
    return node.baseline / (tree.root.baseline or 1), node.weight / (tree.root.weight or 1)


def _place(tree: CallTree, node: CallNode, x: float, depth: int) -> Iterator[tuple[CallNode, float, float, int]]:
    """A frame is as wide as its two shares together, so one that only the baseline has is still drawn."""
    scale = _WIDTH / (2 if tree.root.baseline else 1)
    if (width := scale * sum(_shares(tree, node))) >= 0.5:
        yield node, x, width, depth
        for child in node.children:
            yield from _place(tree, child, x, depth + 1)
            x += scale * sum(_shares(tree, child))


def _colour_and_figure(tree: CallTree, node: CallNode) -> tuple[str, str]:
    before, after = _shares(tree, node)
    if not tree.root.baseline:
        return _OWN if tree.functions[node.function].own else _LIBRARY, f"{after:.1%}"
    pale = round(235 - 105 * abs(after - before) / (before + after))  # Darker would hide the black text.
    colour = f"rgb(245,{pale},{pale})" if after > before else f"rgb({pale},{pale},245)"
    return colour, f"{before:.1%} before, {after:.1%} after"


def _text(text: str) -> str:
    return escape(_NOT_XML.sub("?", text))
