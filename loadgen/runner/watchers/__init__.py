"""Watchers look on while a session runs, and add what they see to its result."""
