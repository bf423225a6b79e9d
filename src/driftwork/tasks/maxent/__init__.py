"""Runs that tilt an ensemble to measured averages."""
