"""Gives each recorded request an operation name."""
