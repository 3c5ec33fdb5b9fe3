"""Decides whether an outcome is a race. Nothing here does I/O."""
