"""Estimates, distances and the diagnostics that say whether to trust them."""
