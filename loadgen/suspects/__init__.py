"""Searches source files for places that deserve a race test. It imports and runs none of them."""
