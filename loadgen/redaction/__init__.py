"""Recognises credentials, and keeps them out of the run folder and the terminal."""
