"""Couplings and maps between sets of points."""
