"""Methods that carry one set of points to another."""
