"""The names under which a user's own check may know what is in `source`, `reading` and `spelling`."""

from loadgen.checks.reading import Unreadable
from loadgen.checks.source import Read, Source
from loadgen.checks.spelling import Identity, as_number, identity

Observation = Source

__all__ = ["Identity", "Observation", "Read", "Unreadable", "as_number", "identity"]
