"""Unnormalised densities, with their exact answers where those are known."""
