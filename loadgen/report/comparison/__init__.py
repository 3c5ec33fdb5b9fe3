"""Shows what `compare` and `diff` found."""
