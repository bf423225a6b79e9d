"""Data to learn from: reading it, deciding what each column is, and scaling it."""
