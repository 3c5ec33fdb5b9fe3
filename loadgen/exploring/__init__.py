"""The reasoning of `explore`: what to try, whether an outcome is a race, and how to tell it. Nothing here does I/O."""
