"""Runs a patch just after the service imports a module, so that the probe never imports it first."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def after_import(patches: dict[str, Callable[[Any], None]]) -> None:
    for name in [name for name in patches if name in sys.modules]:
        _apply(patches.pop(name), sys.modules[name])
    sys.meta_path.insert(0, _PatchFinder(patches))


def _apply(patch: Callable[[Any], None], module: Any) -> None:
    try:  # noqa: SIM105
        patch(module)
    except AttributeError:
        pass  # It is another version of the library, or the service's own module of that name, and goes unwatched.


class _PatchFinder:
    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self.patches = patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _PatchLoader(spec.loader, self.patches[name])
                return spec
        return None


class _PatchLoader:
    def __init__(self, loader: Any, patch: Callable[[Any], None]) -> None:
        self.loader, self.patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _apply(self.patch, module)
