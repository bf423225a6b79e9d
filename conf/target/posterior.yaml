# Your own Bayesian model, with named and constrained parameters: target.source=FILE.py:NAME.
name: posterior
_target_: driftwork.problems.densities.posterior.Posterior
source: ???  # FILE.py:NAME, a driftwork.Model
