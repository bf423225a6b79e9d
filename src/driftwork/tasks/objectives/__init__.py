"""Runs on a function that is to be minimised."""
