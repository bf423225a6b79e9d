"""Runs on two sets of points."""
