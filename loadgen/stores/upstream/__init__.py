"""The fake upstream as a store."""
