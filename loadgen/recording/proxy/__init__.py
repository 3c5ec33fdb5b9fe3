"""The proxy that records what a client sends to the service."""
