"""Agents: methods that learn a policy for an environment."""
