# @package _global_
# A control regressed on the target's gradient at its own draws.
steps: 500
model:
  name: adjoint_sampling
  _target_: driftwork.methods.sampling.adjoint_sampling.AdjointSampling
  _problem_: target
  paths: 256          # in each update
  time_steps: null    # null: from 24 to 160, by how narrow the target's modes are
  whiten: true        # false: no warm-up
  sigma: 1.0          # the reference's standard deviation, in units of the warm-up's if there is one
  width: 64
  depth: 3            # hidden layers
  activation: silu    # or gelu
  linear: true        # a learned term a(t) * x beside the network
  module: null        # FILE.py:NAME, which makes your own network (t, x) -> u
  kwargs: null        # its keywords
  lr: 0.003
