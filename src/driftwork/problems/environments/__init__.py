"""Environments: Gymnasium's, a user's own, and two whose answers are known."""
