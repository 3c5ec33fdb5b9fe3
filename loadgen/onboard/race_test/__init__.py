"""Writes a race out as a pytest test, for `explore --write-test`."""
