"""Turns JSON or YAML into plain data, within limits."""

import json
import re
from typing import Any

from loadgen.errors import UsageError

MOST_VALUES = 500_000
DEEPEST = 100


def parse(data: bytes, name: str) -> Any:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    if text.lstrip().startswith("<"):
        raise UsageError(
            f"{name} is an HTML or XML page. Give the JSON or YAML file that the page shows, such as /openapi.json."
        )
    if not text.lstrip().startswith("{"):
        return _parse_yaml(text, name)
    try:
        return json.loads(text)
    except RecursionError:
        raise too_deep(name) from None
    except ValueError as error:
        raise UsageError(f"{name} is not valid JSON: {error}. Mend it, or export it again.") from None


def too_deep(name: str) -> UsageError:
    return UsageError(f"{name} is nested over {DEEPEST} deep. Use $ref for the inner parts.")


def _parse_yaml(text: str, name: str) -> Any:
    import yaml

    class Loader(yaml.CSafeLoader):
        """Loads YAML 1.2 that JSON can hold, as OpenAPI asks: `on`, `12:30`, `2024-01-31` and every key are text."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            self.flatten_mapping(node)
            return {str(key.value): self.construct_object(value, deep) for key, value in node.value}

    Loader.yaml_implicit_resolvers = {}
    for tag, pattern in {
        "null": "|~|null|Null|NULL",
        "bool": "true|True|TRUE|false|False|FALSE",
        "int": "[-+]?(0|[1-9][0-9]{0,99})",
        "float": r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
        "merge": "<<",
    }.items():
        Loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$"), None)
    for tag in ("binary", "timestamp"):
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda loader, node: node.value)
    try:
        _require_small(text, name)
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        where = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        cause = " ".join(filter(None, [error.context, error.problem]))
        raise UsageError(f"{name} is not valid YAML{where}: {cause}. Mend it, or export it again.") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{name} is neither JSON nor YAML: {cause}. Give the OpenAPI file itself.") from None


def _require_small(text: str, name: str) -> None:
    """Refuses an alias bomb or deep nesting by the parser's events, since building either is what does the harm."""
    import yaml

    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise UsageError(f"In {name}, the YAML alias *{event.anchor} contains itself. Use $ref there.")
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, began = opened.pop()
            sizes[anchor] = count - began
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
            count += sizes[event.anchor]
        if len(opened) > DEEPEST:
            raise too_deep(name)
        if count > MOST_VALUES:
            raise UsageError(
                f"{name} holds over {MOST_VALUES:,} values, counting each YAML alias in full. Use $ref in place of "
                "aliases, or cut it down to the paths to explore."
            )
