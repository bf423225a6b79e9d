# @package _global_
# The path-integral sampler as published, with no warm-up. Add target= for another density.
defaults:
  - override /model: pis
steps: 10000
model:
  loss: kl
  replay: 0.0
  score: false        # PIS-NN; raw is PIS-Grad
  whiten: false
  sigma: 1.0          # of the Brownian motion at its end: σ √T for a horizon T
  paths: 300
  time_steps: 100
  width: 64
  depth: 3
  activation: gelu
  linear: false
  lr: 0.001
