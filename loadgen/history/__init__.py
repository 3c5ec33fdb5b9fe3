"""What was sent: a record of each request and fault, written to disk and read back."""
