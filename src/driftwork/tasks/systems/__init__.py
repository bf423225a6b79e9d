"""Runs on a dynamical system."""
