"""Turns recorded requests into Python source, for `init` and `explore --write-test`."""
