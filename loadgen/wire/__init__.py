"""Encodes and parses HTTP/1.1, with no I/O. The load processes and the coordinator's checks both use it."""
