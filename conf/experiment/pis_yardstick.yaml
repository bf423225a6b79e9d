# @package _global_
# The textbook path-integral sampler on many_well, for timing a step. It is not meant to converge.
defaults:
  - override /model: pis
  - override /target: many_well
steps: 200
hardware:
  precision: 32
model:
  loss: log_variance
  paths: 300
  time_steps: 100
  replay: 0.0
  score: false
  whiten: false
  width: 64
  depth: 3
  activation: gelu
  linear: false
  lr: 0.001
