# @package _global_
# Model-predictive path-integral control: it plans again at every step.
model:
  name: mppi
  _target_: driftwork.methods.control.mppi.MPPI
  _problem_: system
  _demo_: pendulum
  paths: 1000        # perturbations of each plan
  lookahead: null    # time steps; null: to the horizon, less if unstable, or 24 under a limit
  exploration: null  # the spread of the controls tried; null: that of the noise, or the limit
  episodes: 8
