"""Plays one schedule on a live service, and records its outcome."""
