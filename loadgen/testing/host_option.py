"""Lets a project's own `--host` win over that of Locust's pytest plugin, which is installed with loadgen."""

import contextlib
from collections.abc import Generator
from typing import Any

import pytest


class HostOption:
    """Withdraws Locust's option, and gives it back when nobody else has taken the name.

    Blocking Locust's plugin would not do: it may be loaded before ours, and some projects use its fixtures.
    """

    def __init__(self, parser: pytest.Parser) -> None:
        self._parser = parser
        self._locust: Any = None

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        """pytest also calls this for the plugins that were loaded before ours."""
        if getattr(plugin, "__name__", None) == "pytest_locust.plugin":
            self._locust = plugin
            _withdraw(self._parser, manager.get_plugin("pytestconfig"))

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, args: list[str]) -> Generator[None, object, object]:
        result = yield
        if any(word.partition("=")[0] == "--host" or word.startswith("-H") for word in args):
            self._give_back()
        return result

    def pytest_collection_finish(self) -> None:
        """Gives the option back only now, since a conftest.py in a subfolder is loaded during collection."""
        self._give_back()

    def _give_back(self) -> None:
        locust, self._locust = self._locust, None
        if locust and not any({"--host", "-H"} & set(option.names()) for _, option in _options(self._parser)):
            with contextlib.suppress(ValueError):  # Another option stores its value as `host`.
                locust.pytest_addoption(self._parser)


def _options(parser: Any) -> list[tuple[Any, Any]]:
    return [(group, option) for group in {parser._anonymous, *parser._groups} for option in group.options]


def _withdraw(parser: Any, config: Any) -> None:
    """Removes Locust's option. Only private names of pytest can, and tests/testing/test_plugin.py pins them."""
    for group, option in _options(parser):
        if set(option.names()) == {"--host", "-H"} and not option.attrs().get("help"):
            group.options.remove(option)
            vars(config.option).pop("host", None)  # Its default must not stand in for the project's.
            # From pytest 9, an option goes to argparse as soon as it is added.
            if arguments := getattr(group, "_arggroup", None):
                action = arguments._option_string_actions["--host"]
                arguments._remove_action(action)
                for name in action.option_strings:
                    del arguments._option_string_actions[name], parser._opt2dest[name]
