"""Requests that a client of the user's own sent: recording them, naming them, and following their ids."""
