"""Paths and values of a controlled system."""
