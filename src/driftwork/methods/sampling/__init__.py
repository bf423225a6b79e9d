"""Samplers of an unnormalised density."""
