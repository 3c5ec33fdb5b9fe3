"""Lends a revision the files that it needs and git does not track: local settings and node_modules."""

import os
import shutil
from pathlib import Path

from loadgen.commands.compare.revision.worktree import Worktree

_SETTINGS_SUFFIXES = {".py", ".env", ".ini", ".cfg", ".conf", ".toml", ".yaml", ".yml", ".json", ".properties"}
# Any other folder that git ignores as a whole may hold what was built from the current code.
_SETTINGS_FOLDERS = {"instance", "config", "conf", "settings", "secrets"}
_MOST_NAMED = 5


def lend_untracked(worktree: Worktree, cwd: Path, builds: bool) -> None:
    """Gives the revision the current .env files and node_modules.

    Nothing is linked inside the worktree, where `npm ci` or `uv sync` would write through to the user's own.
    """
    folders = [folder for folder in (cwd, *cwd.parents) if worktree.is_own(folder)]
    for settings in (folder / ".env" for folder in folders):
        if settings.is_file() and not os.path.lexists(worktree.at_revision(settings)):
            shutil.copyfile(settings, worktree.at_revision(settings))
    modules = next((path for folder in folders if (path := folder / "node_modules").is_dir()), None)
    if modules and not builds and not worktree.at_revision(modules).exists():
        for package in (*modules.glob("*"), *modules.glob("@*/*")):
            if worktree.is_own(package.resolve()):
                cause = f"{worktree.relative(package)} is a link to the current code"
                raise worktree.cannot_run(cause, 'Let each side install its own, with Service(setup="npm ci").')
        (worktree.tree.parent / "node_modules").symlink_to(modules)  # Node looks in the folders above.


def lend_ignored(worktree: Worktree) -> list[str]:
    """Copies the ignored settings files into the revision, and returns notes that say so.

    Without the local settings that the candidate has, the baseline would be another service.
    """
    ignored, lent = worktree.ignored, []
    inside = [file for path in ignored if path.name in _SETTINGS_FOLDERS for file in sorted(path.rglob("*"))]
    for path in (*ignored, *inside):
        old = worktree.at_revision(path)
        is_settings = path.suffix in _SETTINGS_SUFFIXES or path.name.startswith(".env")
        if is_settings and path.is_file() and worktree.is_own(path) and not os.path.lexists(old):
            if not old.parent.resolve().is_relative_to(worktree.tree):
                continue  # The revision has a link here, which leads out of the scratch folder.
            old.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, old)
            os.utime(old, (0, 0))  # If it is generated, a setup command must find it out of date.
            lent.append(str(worktree.relative(path)))
    if not lent:
        return []
    more = f" and {len(lent) - _MOST_NAMED:,} more" if len(lent) > _MOST_NAMED else ""
    return [
        f"{worktree.revision} was lent the current {', '.join(lent[:_MOST_NAMED])}{more}, which git ignores. "
        "A change in such a file is not compared."
    ]
