"""Finds the samples. A sample is a scenario file in profiles/, and takes its name from that file."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def profiles_directory() -> Path:
    """The folder is inside the package when that is installed from a wheel, and beside it in a checkout."""
    packaged = _PACKAGE / "_samples" / "profiles"
    return packaged if packaged.is_dir() else _PACKAGE.parent / "profiles"


def samples() -> dict[str, Path]:
    return {path.stem.replace("_", "-"): path for path in sorted(profiles_directory().glob("[!_]*.py"))}
