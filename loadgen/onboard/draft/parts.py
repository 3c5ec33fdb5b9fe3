"""Drafts what a scenario starts: one service, or the processes of a Procfile."""

from pathlib import Path

from loadgen.onboard.draft.service import Destination, Preparation, service_parts, store_notes
from loadgen.onboard.draft.source import Parts
from loadgen.onboard.secret_variables import SecretVariables


def draft_parts(
    command: str | None, to: Destination, ca: str | None, preparation: Preparation, cwd: Path, secrets: SecretVariables
) -> tuple[Parts, list[str]]:
    """Returns the parts, and notes on them."""
    if preparation.procfile:
        from loadgen.onboard.draft.system import SystemDraft  # It imports every store, which is slow.

        return SystemDraft(preparation.procfile, preparation, cwd, secrets).draft()
    parts = service_parts(command, to, ca, preparation, cwd, secrets)
    return parts, store_notes(parts)
