"""Runs on a free energy."""
