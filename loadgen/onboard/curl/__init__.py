"""Reads a curl command as curl would, for `init` and `burst`."""
