"""Models that learn from data and generate more of it."""
