"""Approximations to a density, by descending the KL from it."""
