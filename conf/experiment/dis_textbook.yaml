# @package _global_
# The time-reversed diffusion sampler as published, with no warm-up. Add target= for another density.
defaults:
  - override /model: dis
steps: 10000
model:
  loss: kl
  replay: 0.0
  score: true
  beta_min: 0.1
  beta_max: 10.0
  whiten: false
  sigma: 1.0          # of the Gaussian start
  paths: 300
  time_steps: 100
  width: 64
  depth: 3
  activation: gelu
  linear: false
  lr: 0.001
