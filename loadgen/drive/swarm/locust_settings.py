"""Locust's settings for a locustfile: its configuration files, LOCUST_* variables and the load's own arguments."""

import contextlib
import io
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
from locust.argument_parser import DEFAULT_CONFIG_FILES, get_parser

from loadgen.errors import UsageError
from loadgen.scenario.loads import Locustfile


def read_settings(load: Locustfile, directory: Path, learn: Callable[[Iterable[str]], None]) -> Namespace:
    """Reads the settings. `directory` is the scenario's.

    Call this after the file is imported, so that its own arguments are known.
    """
    # Locust looks in the current folder. People run it from beside the locustfile, and loadgen from anywhere.
    folders = (Path.cwd(), directory, (directory / load.path).parent)
    files = [(folder / Path(name).expanduser()).resolve() for folder in folders for name in DEFAULT_CONFIG_FILES]
    parser = get_parser(default_config_files=list(dict.fromkeys(map(str, files))))
    complaint = io.StringIO()
    try:
        with contextlib.chdir(directory), contextlib.redirect_stderr(complaint):
            settings: Namespace = parser.parse_args(list(load.args))
    except (SystemExit, UnicodeError) as error:
        cause = complaint.getvalue().split("error: ", 1)[-1].strip() or str(error)
        if "\ufeff" in cause:
            cause = "a settings file starts with a byte order mark. Save it as plain UTF-8."
        raise UsageError(
            f"Locust refuses the settings for {load.path}: {cause}\n"
            "They come from Locustfile(args=), LOCUST_* variables, locust.conf and pyproject.toml."
        ) from None
    learn(str(value) for name in parser.secret_args_included_in_web_ui if (value := getattr(settings, name)))
    settings.headless, settings.locustfile = True, str(directory / load.path)
    settings.tags = list(load.tags) or settings.tags
    settings.exclude_tags = list(load.exclude_tags) or settings.exclude_tags
    return settings


def with_settings(load: Locustfile, settings: Namespace) -> Locustfile:
    """Returns the load, with what it left out taken from Locust's settings."""
    theirs = {"users": settings.num_users, "duration": settings.run_time}
    filled = {name: theirs[name] for name in load.defaulted if theirs[name] is not None}
    filled |= {"spawn_rate": load.spawn_rate or settings.spawn_rate, "defaulted": ()}
    return Locustfile(**msgspec.structs.asdict(load) | filled)
