"""Runs on a potential with knobs."""
