"""`trace`: shows what each request does to the stores."""
