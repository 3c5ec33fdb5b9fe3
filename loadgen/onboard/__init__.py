"""Helps a user to start: drafts a first scenario, writes a race as a test, and says what this machine lacks."""
