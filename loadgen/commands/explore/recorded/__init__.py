"""Explores the requests that a client of the user's own sent, in place of a scenario's tasks."""
