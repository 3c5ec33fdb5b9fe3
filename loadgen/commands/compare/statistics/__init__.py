"""Turns the measured rounds of two sides into a verdict on speed. Nothing here starts a process."""
