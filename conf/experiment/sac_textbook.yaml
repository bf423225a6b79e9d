# @package _global_
# Soft actor-critic with the settings of its paper, to compare with. Add env= for another task.
defaults:
  - override /model: sac
model:
  entropy: -1.0
  centre_entropy: false
  n_step: 1
  holds: 0.0
  warmup: 100
  updates: 1.0
  batch_size: 256
  width: 256
  layer_norm: false
  normalise: false
  average: false
  lr: 0.0003
  lr_decay: null
  target_rate: 0.005
  twins: min
  actor_every: 1
  temperature_start: 1.0
  temperature_lr: 0.0003
  envs: 1
