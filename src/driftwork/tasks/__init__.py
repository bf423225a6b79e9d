"""A package for each kind of problem: its evaluation, plots, outputs and wording."""
