# @package _global_
# A control regressed on the target's gradient at its own draws.
steps: 500
model:
  name: adjoint_sampling
  _target_: driftwork.methods.sampling.adjoint_sampling.AdjointSampling
  _problem_: target
  paths: 256          # in each update
  time_steps: null    # null: from 24 to 160, by how narrow the target's modes are
  width: 64
  lr: 0.003
