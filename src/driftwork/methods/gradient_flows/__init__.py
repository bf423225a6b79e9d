"""Gradient flows of a free energy."""
