"""Reads the HAR files that a browser's Network tab saves."""
