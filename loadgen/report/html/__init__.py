"""Writes report.html, which is one file and asks the network for nothing."""
