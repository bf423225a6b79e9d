"""The default sampler: anneal, then distil the particles into a network."""
