"""Runs the baseline of a comparison from an earlier git revision."""
