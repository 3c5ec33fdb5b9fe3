"""Shows what `explore` found: each race as a story, and what the search covered."""
