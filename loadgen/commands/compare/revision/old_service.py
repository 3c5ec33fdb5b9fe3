"""Makes a service run from an earlier revision."""

import copy
import dataclasses
import functools
import os
import re
import shlex
from pathlib import Path
from typing import TypeVar

from loadgen.commands.compare.revision.import_log import ImportLog
from loadgen.commands.compare.revision.loaded_code import LoadedCode
from loadgen.commands.compare.revision.untracked import lend_ignored, lend_untracked
from loadgen.commands.compare.revision.worktree import Worktree, is_code
from loadgen.machine.workspace import Workspace
from loadgen.scenario.model import Scenario
from loadgen.scenario.parts import Service
from loadgen.stage.plan import Plan, Program
from loadgen.stage.stage import Stage
from loadgen.stores.kinds import stores_of

P = TypeVar("P", bound=Program)

_NOT_A_SEPARATOR = r"""[^\s=:,;"']"""
# These variables are the shell's own record of where it is, and no service is started from them.
_SHELL_STATE = ("PWD", "OLDPWD", "_")


class Revision:
    """A service as it was at a git revision.

    `plan` and `scenario` start the services, workers, setup and migrations from the worktree. The checks are still
    the current ones.
    """

    def __init__(self, worktree: Worktree, scenario: Scenario, plan: Plan, workspace: Workspace) -> None:
        self.worktree = worktree
        self._builds = any(each.setup for each in (scenario.service, *scenario.services.values()))
        self.notes: list[str] = []
        checkout = re.escape(str(worktree.checkout))
        self._words = re.compile(rf"{checkout}{_NOT_A_SEPARATOR}*|{_NOT_A_SEPARATOR}+")
        self._imports = ImportLog(worktree, workspace.scratch())
        self.plan = dataclasses.replace(
            self._program(plan),
            name=worktree.revision,
            services=tuple(self._program(each) if self._is_ours(each) else each for each in plan.services),
            workers=tuple(map(self._program, plan.workers)),
        )
        self.scenario = self._scenario(scenario, plan)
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

    def _is_ours(self, service: Program) -> bool:
        """A further service that runs in a folder outside the repository is the same on both sides."""
        return bool(service.command) and service.cwd.is_relative_to(self.worktree.checkout)

    def _program(self, program: P) -> P:
        worktree = self.worktree
        if not (cwd := worktree.at_revision(program.cwd)).is_dir():
            cause = f"it has no folder {worktree.relative(program.cwd)}"
            raise worktree.cannot_run(cause, "Name a revision that has the service.")
        command = self._command(program, program.command or "")
        return dataclasses.replace(program, cwd=cwd, command=command, env=self._environment(program))

    def _environment(self, program: Program) -> dict[str, str]:
        inherited = {
            name: moved
            for name, value in os.environ.items()
            if name not in _SHELL_STATE and (moved := self._text(value, program.cwd, strict=False)) != value
        }
        own = {name: self._text(value, program.cwd, strict=False) for name, value in program.env.items()}
        return self._imports.environment(inherited | own)

    def _scenario(self, current: Scenario, plan: Plan) -> Scenario:
        def moved(service: Service, program: Program) -> Service:
            return dataclasses.replace(service, setup=service.setup and self._command(program, service.setup))

        scenario = copy.copy(current)
        scenario.service = moved(current.service, plan)
        ours = filter(self._is_ours, plan.services)
        scenario.services = current.services | {each.name: moved(current.services[each.name], each) for each in ours}
        for store in stores_of(current):
            store.relocate(scenario, functools.partial(self._command, plan), self._file)
        return scenario

    def _file(self, path: Path) -> Path | None:
        """Finds the revision's copy of a store's file, or notes that it has none."""
        path = path.resolve()
        if self.worktree.is_own(path) and self.worktree.at_revision(path).exists():
            return self.worktree.at_revision(path)
        self.notes.append(f"{self.worktree.revision} has no {path.name}, so both sides use the current one.")
        return None

    def _command(self, program: Program, command: str) -> str:
        words = [self._text(word, program.cwd, strict=True) for word in shlex.split(command)]
        return shlex.join(self._imports.command(words, self._environment(program)))

    def _text(self, text: str, cwd: Path, strict: bool) -> str:
        return self._words.sub(lambda match: self._path(match[0], cwd, strict), text)

    def _path(self, word: str, cwd: Path, strict: bool) -> str:
        """Points a word that names a path at the right place.

        Code comes from the revision. Libraries, untracked data and whatever lies outside stay where they are.
        """
        path = cwd / word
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
