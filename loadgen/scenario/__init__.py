"""Defines the scenario that a user writes, and finds and loads it."""
