"""Makes a service run from an earlier revision, and finds out whether it really does.

A baseline that quietly ran the current code would compare that code with itself, and pass any regression.
"""

import contextlib
import copy
import dataclasses
import filecmp
import importlib.metadata
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psutil

from loadgen.errors import UsageError
from loadgen.scenario.model import Scenario
from loadgen.stage.plan import Plan
from loadgen.stage.stage import Stage
from loadgen.stage.workspace import Workspace
from loadgen.stage.worktree import Worktree

_CODE_SUFFIXES = {".py", ".pyz", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php", ".sh", ".jar", ".class", ".dll", ".so"}
_SETTINGS_SUFFIXES = {".py", ".env", ".ini", ".cfg", ".conf", ".toml", ".yaml", ".yml", ".json", ".properties"}
# Any other folder that git ignores as a whole may hold what was built from the current code.
_SETTINGS_FOLDERS = {"instance", "config", "conf", "settings", "secrets"}
_MOST_NAMED = 5
_LIBRARY_FOLDERS = {"site-packages", "node_modules"}
_NOT_A_SEPARATOR = r"""[^\s=:,;"']"""
# The shell's own record of where it is, which no service is started from.
_SHELL_STATE = ("PWD", "OLDPWD", "_")


class Revision:
    """`plan` and `scenario` start the service, its workers, setup and migrations from the worktree. Checks stay."""

    def __init__(self, worktree: Worktree, scenario: Scenario, plan: Plan, workspace: Workspace) -> None:
        self.worktree, self._cwd, self._builds = worktree, plan.cwd, bool(scenario.service.setup)
        self.notes: list[str] = []
        self._bytecode = workspace.scratch()
        self._named: set[Path] = set()
        checkout = re.escape(str(worktree.checkout))
        self._words = re.compile(rf"{checkout}{_NOT_A_SEPARATOR}*|{_NOT_A_SEPARATOR}+")
        if not worktree.twin(plan.cwd).is_dir():
            raise self._cannot(f"it has no folder {self._short(plan.cwd)}", "Name a revision that has the service.")
        self.plan = dataclasses.replace(
            plan,
            name=worktree.revision,
            cwd=worktree.twin(plan.cwd),
            command=self._command(plan.command or ""),
            env=self._environment(plan),
        )
        self.scenario = self._scenario(scenario)
        self._lend_untracked()
        self._lend_ignored()
        if worktree.identical:
            self.notes.append(
                f"The working tree's tracked files are identical to {worktree.revision}, so no change to them is "
                "measured. To measure a committed change, name the revision before it."
            )

    def look_at(self, stage: Stage) -> None:
        """Note the files that the running processes were started from."""
        for process in (member for started in stage.processes for member in started.tree()):
            with contextlib.suppress(psutil.Error):
                paths = (Path(process.cwd(), word) for word in (process.exe(), *process.cmdline()))
                self._named |= {path.resolve() for path in paths if os.path.isfile(path) and _is_code(path)}

    def redirect_imports(self) -> bool:
        """Put the revision's packages ahead of any that came from the checkout, as with an editable install."""
        roots = {self.worktree.twin(_import_root(path)) for path in self._imported(self.worktree.checkout)}
        if not roots:
            return False
        env = self.plan.env
        entries = [*sorted(map(str, roots)), env.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))]
        self.plan = dataclasses.replace(self.plan, env=env | {"PYTHONPATH": os.pathsep.join(filter(None, entries))})
        shutil.rmtree(self._bytecode)
        self._bytecode.mkdir()
        return True

    def require_old_code(self) -> None:
        """Call it once the service has been under load, since some imports wait for the first request."""
        checkout, tree = self.worktree.checkout, self.worktree.tree
        for path in sorted({*self._imported(checkout), *filter(self._is_own, self._named)}):
            twin = self.worktree.twin(path)
            if not (twin.is_file() and filecmp.cmp(path, twin, shallow=False)):
                remedy = 'Make the service find its code from its working folder, as with env={"PYTHONPATH": "src"}.'
                raise self._cannot(f"the service loaded the current {path}", remedy)
        remedy = 'If it runs an installed copy, name its source, as with env={"PYTHONPATH": "src"}.'
        if package := next(self._installed_copies(), None):
            raise self._cannot(f"the service loaded {package}, which was installed from the working tree", remedy)
        if any(self._imported(tree)) or any(path.is_relative_to(tree) for path in self._named):
            return
        if any(self._bytecode.iterdir()) and not self._builds:
            raise self._cannot("the service loaded no file of it", remedy)
        doubt = (
            f"{self.worktree.revision} was started in its own checkout, but was not seen to load a file from there. "
            "If the command runs an installed program or an image, both sides ran the same code."
        )
        self.notes += [doubt] * (doubt not in self.notes)

    def _imported(self, folder: Path) -> Iterator[Path]:
        """Under PYTHONPYCACHEPREFIX, Python mirrors the path of each module that it imports."""
        for compiled in self._bytecode.rglob("*.pyc"):
            mirrored = "/" / compiled.relative_to(self._bytecode)
            if _LIBRARY_FOLDERS.isdisjoint(mirrored.parts):
                source = mirrored.with_name(f"{compiled.name.partition('.')[0]}.py").resolve()
                if source.is_relative_to(folder) and (folder == self.worktree.tree or self._is_own(source)):
                    yield source

    def _installed_copies(self) -> Iterator[str]:
        """Imported packages that `pip install .` copied out of the checkout. It leaves their origin beside them."""
        for mirror in self._bytecode.rglob("site-packages"):
            for package in importlib.metadata.distributions(path=[f"/{mirror.relative_to(self._bytecode)}"]):
                origin = json.loads(package.read_text("direct_url.json") or "{}")
                if "dir_info" not in origin or origin["dir_info"].get("editable"):
                    continue
                if self._is_own(Path(unquote(urlsplit(origin["url"]).path)).resolve()):
                    modules = (file for file in package.files or () if file.suffix == ".py")
                    if any(any((mirror / file).parent.glob(f"{file.stem}.*.pyc")) for file in modules):
                        yield package.name

    def _environment(self, plan: Plan) -> dict[str, str]:
        inherited = {
            name: moved
            for name, value in os.environ.items()
            if name not in _SHELL_STATE and (moved := self._text(value, strict=False)) != value
        }
        own = {name: self._text(value, strict=False) for name, value in plan.env.items()}
        return inherited | own | {"PYTHONPYCACHEPREFIX": str(self._bytecode), "PYTHONDONTWRITEBYTECODE": ""}

    def _scenario(self, current: Scenario) -> Scenario:
        scenario = copy.copy(current)
        scenario.workers = tuple(map(self._command, current.workers))
        if setup := current.service.setup:
            scenario.service = dataclasses.replace(current.service, setup=self._command(setup))
        if current.postgres and (migrate := current.postgres.migrate):
            scenario.postgres = dataclasses.replace(current.postgres, migrate=self._command(migrate))
        if scenario.postgres and scenario.postgres.setup:
            schema = (current.directory / scenario.postgres.setup).resolve()
            if self._is_own(schema) and self.worktree.twin(schema).exists():
                scenario.postgres = dataclasses.replace(scenario.postgres, setup=self.worktree.twin(schema))
            else:
                self.notes.append(f"{self.worktree.revision} has no {schema.name}, so both sides use the current one.")
        return scenario

    def _lend_untracked(self) -> None:
        """Nothing is linked inside the worktree, where `npm ci` or `uv sync` would write through to the user's own."""
        folders = [folder for folder in (self._cwd, *self._cwd.parents) if self._is_own(folder)]
        for settings in (folder / ".env" for folder in folders):
            if settings.is_file() and not os.path.lexists(self.worktree.twin(settings)):
                shutil.copyfile(settings, self.worktree.twin(settings))
        modules = next((path for folder in folders if (path := folder / "node_modules").is_dir()), None)
        if modules and not self._builds and not self.worktree.twin(modules).exists():
            for package in (*modules.glob("*"), *modules.glob("@*/*")):
                if self._is_own(package.resolve()):
                    cause = f"{self._short(package)} is a link to the current code"
                    raise self._cannot(cause, 'Let each side install its own, with Service(setup="npm ci").')
            (self.worktree.tree.parent / "node_modules").symlink_to(modules)  # Node looks in the folders above.

    def _lend_ignored(self) -> None:
        """Without local settings that the candidate has, the baseline would be another service."""
        ignored, lent = self.worktree.ignored, []
        inside = [file for path in ignored if path.name in _SETTINGS_FOLDERS for file in sorted(path.rglob("*"))]
        for path in (*ignored, *inside):
            twin = self.worktree.twin(path)
            is_settings = path.suffix in _SETTINGS_SUFFIXES or path.name.startswith(".env")
            if is_settings and path.is_file() and self._is_own(path) and not os.path.lexists(twin):
                if not twin.parent.resolve().is_relative_to(self.worktree.tree):
                    continue  # The revision has a link here, which leads out of the scratch folder.
                twin.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, twin)
                os.utime(twin, (0, 0))  # If it is generated, a setup command must find it out of date.
                lent.append(str(self._short(path)))
        if lent:
            more = f" and {len(lent) - _MOST_NAMED:,} more" if len(lent) > _MOST_NAMED else ""
            self.notes.append(
                f"{self.worktree.revision} was lent the current {', '.join(lent[:_MOST_NAMED])}{more}, which git "
                "ignores. A change in such a file is not compared."
            )

    def _command(self, command: str) -> str:
        return shlex.join(self._text(word, strict=True) for word in shlex.split(command))

    def _text(self, text: str, strict: bool) -> str:
        return self._words.sub(lambda match: self._path(match[0], strict), text)

    def _path(self, word: str, strict: bool) -> str:
        """Code comes from the revision. Libraries, untracked data and whatever lies outside stay where they are."""
        path = self._cwd / word
        if not ("/" in word or "." in word) or not os.path.exists(path):
            return word
        # A virtualenv's python is a link, and must be started by that name.
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        if self._is_own(path):
            twin = self.worktree.twin(path)
            if strict and (path == self._cwd or (twin.is_file() and _is_code(twin))):
                self._named.add(twin)
            if twin.exists() or _is_code(path):
                if strict and not twin.exists() and not self._builds:
                    remedy = "If it is built, build it with Service(setup=...); if not, name a revision that has it."
                    raise self._cannot(f"it has no {self._short(path)}", remedy)
                return str(twin) if os.path.isabs(word) else word
        return word if os.path.isabs(word) else str(path)

    def _is_own(self, path: Path) -> bool:
        """In the checkout, and no part of an installed library or of our scratch space."""
        checkout = self.worktree.checkout
        if not path.is_relative_to(checkout) or path.is_relative_to(self.worktree.tree):
            return False
        inside = [folder for folder in (path, *path.parents) if folder.is_relative_to(checkout) and folder != checkout]
        return not any(
            folder.name in _LIBRARY_FOLDERS or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
            for folder in inside
        )

    def _short(self, path: Path) -> Path:
        return path.relative_to(self.worktree.checkout)

    def _cannot(self, cause: str, remedy: str) -> UsageError:
        return UsageError(f"Cannot run the code of {self.worktree.revision}: {cause}. {remedy}")


def _is_code(path: Path) -> bool:
    files = path.rglob("*") if path.is_dir() else [path]
    return any(file.suffix in _CODE_SUFFIXES or (file.is_file() and os.access(file, os.X_OK)) for file in files)


def _import_root(module: Path) -> Path:
    return next((folder for folder in module.parents if not (folder / "__init__.py").exists()), module.parent)
