"""Drafts a first scenario from a curl command, a HAR file or a recorded client."""
