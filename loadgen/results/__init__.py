"""Defines what a run finds: verdicts, figures and findings, and the run folder that holds them."""
