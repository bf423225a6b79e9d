"""Runs on an environment."""
