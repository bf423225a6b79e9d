# @package _global_
# Controlled Monte Carlo diffusions as published, with no warm-up. Add target= for another density.
defaults:
  - override /model: cmcd
steps: 10000
model:
  pieces: 1
  step_size: 0.02     # in units of sigma²
  whiten: false
  sigma: 1.0          # of the Gaussian start
  paths: 300
  time_steps: 128
  width: 64
  depth: 3
  activation: gelu
  linear: false
  lr: 0.001
