"""Extracts a revision's files into a scratch folder.

`git worktree add` would leave an entry in the user's repository after a SIGKILL. This only reads the repository,
and extracts through an index of its own.
"""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from loadgen.errors import LoadgenError, StageError, UsageError
from loadgen.machine import guardian
from loadgen.machine.workspace import Workspace

# Each of these would otherwise write to the repository, run a hook, or leave files out.
_SETTINGS = ("core.splitIndex=false", "core.fsmonitor=false", "core.hooksPath=/dev/null", "core.sparseCheckout=false")
# Git sets these for its hooks, from which loadgen may be run.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_SUBMODULE_MODE = "160000"
_LIBRARY_FOLDERS = {"site-packages", "node_modules"}
_CODE_SUFFIXES = {
    *(".py", ".pyz", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php", ".pl", ".lua", ".sh", ".ex", ".exs", ".erl"),
    *(".go", ".rs", ".c", ".cc", ".cpp", ".cs", ".java", ".kt", ".scala", ".clj", ".jar", ".class", ".dll", ".so"),
}


@dataclass(frozen=True)
class Worktree:
    """`tree` holds the files that `checkout` had at `commit`. It is alone in a scratch folder.

    `ignored` are the checkout's files and folders that git ignores. `identical` and `changed` are of the tracked files.
    """

    revision: str
    commit: str
    checkout: Path
    tree: Path
    ignored: tuple[Path, ...] = ()
    identical: bool = False
    changed: tuple[Path, ...] = ()

    def at_revision(self, path: Path) -> Path:
        return self.tree / path.relative_to(self.checkout)

    def relative(self, path: Path) -> Path:
        return path.relative_to(self.checkout)

    def is_own(self, path: Path) -> bool:
        """Says whether a path is in the checkout, and no part of an installed library or of our scratch space."""
        checkout = self.checkout
        if not path.is_relative_to(checkout) or path.is_relative_to(self.tree):
            return False
        inside = [folder for folder in (path, *path.parents) if folder.is_relative_to(checkout) and folder != checkout]
        return not any(
            folder.name in _LIBRARY_FOLDERS or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
            for folder in inside
        )

    def cannot_run(self, cause: str, remedy: str) -> UsageError:
        return UsageError(f"Cannot run the code of {self.revision}: {cause}. {remedy}")


def is_code(path: Path) -> bool:
    files = path.rglob("*") if path.is_dir() else [path]
    return any(file.suffix in _CODE_SUFFIXES or (file.is_file() and os.access(file, os.X_OK)) for file in files)


def check_out(directory: Path, revision: str, workspace: Workspace) -> Worktree:
    """Extracts a revision of the repository that `directory` is in."""
    git = _Git(workspace)
    remedy = f"--against needs the service's folder, {directory}, to be in a git checkout."
    checkout = Path(git.ask(directory, "rev-parse", "--show-toplevel", problem=UsageError(remedy))).resolve()
    unknown = UsageError(
        f"{checkout} has no revision {revision!r}. Name a branch, tag or commit; a shallow clone must fetch it first."
    )
    commit = git.ask(
        checkout, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}", problem=unknown
    )
    tree = workspace.scratch().resolve() / (checkout.name or "checkout")
    git.extract(checkout, commit, tree)
    problem = StageError(f"Cannot read the state of {checkout}. See whether `git status` works there.")
    status = git.status(checkout, problem)
    ignored = tuple(checkout / entry[3:] for entry in status if entry.startswith("!!"))
    head = git.ask(checkout, "rev-parse", "--revs-only", "HEAD^{tree}", problem=problem)
    names = [entry[3:] for entry in status if not entry.startswith(("!!", "??"))]
    if head:
        names += git.ask(checkout, "diff-tree", "-r", "--name-only", "-z", commit, head, problem=problem).split("\0")
    changed = tuple(checkout / name for name in dict.fromkeys(names) if name)
    name = commit[:12] if revision.lower() == commit else revision
    return Worktree(name, commit, checkout, tree, ignored, bool(head) and not changed, changed)


class _Git:
    def __init__(self, workspace: Workspace) -> None:
        self._env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
        self._env |= {guardian.MARK: workspace.token, "GIT_INDEX_FILE": str(workspace.scratch() / "index")}

    def status(self, checkout: Path, problem: LoadgenError) -> list[str]:
        """Runs `git status`. Only this reads the user's index, which git does not refresh without optional locks."""
        arguments = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignored=matching")
        said = self.ask(checkout, "--no-optional-locks", *arguments, problem=problem, own_index=False)
        return [entry for entry in said.split("\0") if entry]

    def ask(self, directory: Path, *arguments: str, problem: LoadgenError, own_index: bool = True) -> str:
        env = {name: value for name, value in self._env.items() if own_index or name != "GIT_INDEX_FILE"}
        command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
        try:
            done = subprocess.run(command, cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        except OSError as error:
            raise StageError(f"Cannot run git: {error.strerror}. --against needs it on the PATH.") from None
        if done.returncode:
            said = os.fsdecode(done.stderr).strip()
            raise type(problem)(f"{problem} Git says: {said}" if said else str(problem))
        return os.fsdecode(done.stdout).removesuffix("\n")

    def extract(self, checkout: Path, commit: str, tree: Path) -> None:
        problem = StageError(f"Cannot check out {commit[:12]} of {checkout}. Fetch it, or free some space in TMPDIR.")
        tree.mkdir(exist_ok=True)
        repository = self.ask(checkout, "rev-parse", "--absolute-git-dir", problem=problem)
        places = (f"--git-dir={repository}", f"--work-tree={tree}")
        self.ask(tree, *places, "read-tree", "--no-recurse-submodules", commit, problem=problem)
        self.ask(tree, *places, "checkout-index", "--all", problem=problem)
        for entry in self.ask(tree, *places, "ls-files", "--stage", "-z", problem=problem).split("\0"):
            details, _, name = entry.partition("\t")
            if details.startswith(_SUBMODULE_MODE) and (checkout / name / ".git").exists():
                self.extract(checkout / name, details.split()[1], tree / name)
