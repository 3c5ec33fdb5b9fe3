"""Chooses the pairs and schedules to play, and confirms what looks like a race."""
