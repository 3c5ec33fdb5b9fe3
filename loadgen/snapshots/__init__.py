"""Remembers the contents of private stores, says what has changed since, and puts them back while the service runs."""
