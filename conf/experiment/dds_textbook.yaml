# @package _global_
# The denoising diffusion sampler as published, with no warm-up. Add target= for another density.
defaults:
  - override /model: dds
steps: 10000
model:
  loss: kl
  replay: 0.0
  score: raw
  total_noise: 6.4    # α_max T
  whiten: false
  sigma: 1.0          # of the stationary Ornstein-Uhlenbeck process
  paths: 300
  time_steps: 128
  width: 64
  depth: 3
  activation: gelu
  linear: false
  lr: 0.001
