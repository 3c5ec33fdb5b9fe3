"""Starts a private Postgres server, and fills it from the user's SQL or dump."""
