"""Searches for the lowest value of a function."""
