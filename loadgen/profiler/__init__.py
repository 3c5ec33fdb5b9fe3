"""Watches the stage with py-spy, the probe, the stores and psutil, and joins what they saw into findings."""
