"""Tells installed libraries from the user's code, by the records that installers leave beside them."""

import configparser
import contextlib
import csv
import json
import os
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

# Everything in such a folder was installed, though a system's own packages may have no record.
_IN_SITE = re.compile(r"(?:^|.*/)(?:site|dist)-packages/(.+)")


@cache
def installed_as(file: str) -> str:
    """Gives a file's path as it was installed, such as "starlette/routing.py". It is empty if the file was not."""
    if in_site := _IN_SITE.match(file):
        return in_site[1]
    path = Path(os.path.normpath(file))
    names = ((folder, path.relative_to(folder).as_posix()) for folder in path.parents if path.is_absolute())
    return next((name for folder, name in names if any(name in _record(each) for each in _distributions(folder))), "")


def package_of(file: str) -> str:
    """Gives the top-level package or module of an installed file, and an empty string for any other."""
    return installed_as(file).partition("/")[0].removesuffix(".py")


@cache
def is_library(file: str, roots: tuple[Path, ...]) -> bool:
    """Says whether a file was installed as part of another project than the one in the folders `roots`."""
    if not (name := installed_as(file)):
        return False
    folder = Path(os.path.normpath(file).removesuffix(name))
    # The bundled samples lie inside an installed package.
    if any(folder in root.parents and Path(file).is_relative_to(root) for root in roots):
        return False
    return not any(name in _record(each) for each in _own_distributions(folder, roots))


@cache
def _distributions(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(folder.glob("*.dist-info"))
    return []


@cache
def _record(distribution: Path) -> frozenset[str]:
    with contextlib.suppress(OSError, ValueError, csv.Error):
        lines = (PathDistribution(distribution).read_text("RECORD") or "").splitlines()
        return frozenset(row[0] for row in csv.reader(lines) if row)
    return frozenset()


@cache
def _own_distributions(folder: Path, roots: tuple[Path, ...]) -> list[Path]:
    """Lists those that have the name of the user's project, or were built from a folder of it."""
    names = {_normal(name) for root in roots for each in (root, *root.parents) for name in _project_names(each)}

    def is_own(distribution: Path) -> bool:
        source = _built_from(distribution)
        return _normal(distribution.name.partition("-")[0]) in names or any(
            source and (source.is_relative_to(root) or root.is_relative_to(source)) for root in roots
        )

    return list(filter(is_own, _distributions(folder)))


def _built_from(distribution: Path) -> Path | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        origin = json.loads(PathDistribution(distribution).read_text("direct_url.json") or "{}")
        if "dir_info" in origin:
            return Path(unquote(urlsplit(origin["url"]).path))
    return None


def _project_names(folder: Path) -> Iterator[str]:
    for keys in (("project",), ("tool", "poetry")):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            table = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))
            for key in keys:
                table = table[key]
            yield str(table["name"])
    with contextlib.suppress(ValueError, LookupError, configparser.Error):
        (settings := configparser.ConfigParser()).read(folder / "setup.cfg", encoding="utf-8")
        yield settings["metadata"]["name"]


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
