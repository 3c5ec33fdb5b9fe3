"""report.html: one file, which asks the network for nothing."""
