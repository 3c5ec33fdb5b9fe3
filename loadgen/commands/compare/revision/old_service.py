"""Makes a service run from an earlier revision."""

import copy
import dataclasses
import os
import re
import shlex
from pathlib import Path

from loadgen.commands.compare.revision.import_log import ImportLog
from loadgen.commands.compare.revision.loaded_code import LoadedCode
from loadgen.commands.compare.revision.untracked import lend_ignored, lend_untracked
from loadgen.commands.compare.revision.worktree import Worktree, is_code
from loadgen.machine.workspace import Workspace
from loadgen.scenario.model import Scenario
from loadgen.stage.plan import Plan
from loadgen.stage.stage import Stage
from loadgen.stores.kinds import stores_of

_NOT_A_SEPARATOR = r"""[^\s=:,;"']"""
# These variables are the shell's own record of where it is, and no service is started from them.
_SHELL_STATE = ("PWD", "OLDPWD", "_")


class Revision:
    """A service as it was at a git revision.

    `plan` and `scenario` start the service, its workers, setup and migrations from the worktree. The checks are still
    the current ones.
    """

    def __init__(self, worktree: Worktree, scenario: Scenario, plan: Plan, workspace: Workspace) -> None:
        self.worktree, self._cwd, self._builds = worktree, plan.cwd, bool(scenario.service.setup)
        self.notes: list[str] = []
        checkout = re.escape(str(worktree.checkout))
        self._words = re.compile(rf"{checkout}{_NOT_A_SEPARATOR}*|{_NOT_A_SEPARATOR}+")
        if not worktree.at_revision(plan.cwd).is_dir():
            cause = f"it has no folder {worktree.relative(plan.cwd)}"
            raise worktree.cannot_run(cause, "Name a revision that has the service.")
        self._imports = ImportLog(worktree, workspace.scratch())
        self._env = self._environment(plan)
        command, cwd = self._command(plan.command or ""), worktree.at_revision(plan.cwd)
        self.plan = dataclasses.replace(plan, name=worktree.revision, cwd=cwd, command=command, env=self._env)
        self.scenario = self._scenario(scenario)
        # This comes before current files are copied in, since reading such a copy proves nothing.
        self._loaded = LoadedCode(worktree, self._imports, plan.cwd)
        lend_untracked(worktree, plan.cwd, self._builds)
        self.notes += lend_ignored(worktree)
        if worktree.identical:
            self.notes.append(
                f"The working tree's tracked files are identical to {worktree.revision}, so no change to them is "
                "measured. To measure a committed change, name the revision before it."
            )

    def note_processes(self, stage: Stage) -> None:
        """Notes the files that the running processes were started from."""
        self._loaded.note_processes(member for started in stage.processes for member in started.tree())

    def require_old_code(self) -> None:
        """Raises if the baseline may have run the current code.

        Call it once the service has been under load, since some imports wait for the first request.
        """
        self._loaded.require_old_code()

    def _environment(self, plan: Plan) -> dict[str, str]:
        inherited = {
            name: moved
            for name, value in os.environ.items()
            if name not in _SHELL_STATE and (moved := self._text(value, strict=False)) != value
        }
        own = {name: self._text(value, strict=False) for name, value in plan.env.items()}
        return self._imports.environment(inherited | own)

    def _scenario(self, current: Scenario) -> Scenario:
        scenario = copy.copy(current)
        scenario.workers = tuple(map(self._command, current.workers))
        if setup := current.service.setup:
            scenario.service = dataclasses.replace(current.service, setup=self._command(setup))
        for store in stores_of(current):
            store.relocate(scenario, self._command, self._file)
        return scenario

    def _file(self, path: Path) -> Path | None:
        """Finds the revision's copy of a store's file, or notes that it has none."""
        path = path.resolve()
        if self.worktree.is_own(path) and self.worktree.at_revision(path).exists():
            return self.worktree.at_revision(path)
        self.notes.append(f"{self.worktree.revision} has no {path.name}, so both sides use the current one.")
        return None

    def _command(self, command: str) -> str:
        words = [self._text(word, strict=True) for word in shlex.split(command)]
        return shlex.join(self._imports.command(words, self._env))

    def _text(self, text: str, strict: bool) -> str:
        return self._words.sub(lambda match: self._path(match[0], strict), text)

    def _path(self, word: str, strict: bool) -> str:
        """Points a word that names a path at the right place.

        Code comes from the revision. Libraries, untracked data and whatever lies outside stay where they are.
        """
        path = self._cwd / word
        if not ("/" in word or "." in word) or not os.path.exists(path):
            return word
        # A virtualenv's python is a link, and must be started by that name.
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        if self.worktree.is_own(path):
            old = self.worktree.at_revision(path)
            if old.exists() or is_code(path):
                if strict and not old.exists() and not self._builds:
                    remedy = "If it is built, build it with Service(setup=...); if not, name a revision that has it."
                    raise self.worktree.cannot_run(f"it has no {self.worktree.relative(path)}", remedy)
                return str(old) if os.path.isabs(word) else word
        return word if os.path.isabs(word) else str(path)
