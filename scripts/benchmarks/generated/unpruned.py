"""Runs the loadgen command with no pair or schedule of a generated service struck off.

`Catalogues.can_meet` also serves the oracle, so it is the two places where it prunes that are patched.
"""

from unittest import mock

from loadgen.cli import main
from loadgen.commands.explore.schedules import ActorPair
from loadgen.commands.explore.search import candidates, pair, pairing


def _is_of_one_service(_: pairing.Pairing, actors: ActorPair) -> bool:
    return len({task.partition("_")[0] for task in actors.tasks}) == 1


if __name__ == "__main__":
    with (
        mock.patch.object(pairing.Pairing, "_conflicts", _is_of_one_service),
        mock.patch.object(candidates.Other, "meets", lambda _, steps: [True for _ in steps]),
        mock.patch.object(pair, "repeated_by", lambda *_: set()),
    ):
        main()
