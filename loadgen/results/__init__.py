"""What was found: verdicts, figures and findings, and the run folder that holds them."""
