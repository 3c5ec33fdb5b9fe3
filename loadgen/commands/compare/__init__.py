"""`compare` and `diff`: whether a candidate is slower than its baseline, and why."""
