"""Search source files for places that deserve a race test. Nothing is imported or run."""

from loadgen.suspects.rules import Suspect
from loadgen.suspects.search import SuspectSearch, UnreadFile, search

__all__ = ["Suspect", "SuspectSearch", "UnreadFile", "search"]
