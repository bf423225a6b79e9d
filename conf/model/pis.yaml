# @package _global_
# Path-integral sampler: a learned SDE that gives independent draws with exact importance weights.
steps: 500
model:
  name: pis
  _target_: driftwork.methods.sampling.pis.PIS
  _problem_: target
  loss: log_variance  # or kl, which differentiates through the simulation
  paths: 256          # in each update
  time_steps: null    # null: from 24 to 160, by how narrow the target's modes are
  replay: 0.5         # the share of the paths that run backwards from the warm-up's draws
  score: null         # the target's score in the drift; null: where the warm-up's fit is coarse; raw: as published
  whiten: true        # false: no warm-up, no replay and an even time grid
  sigma: 1.0          # the reference's standard deviation, in units of the warm-up's if there is one
  prior: null         # FILE.py:NAME of a torch distribution in which the paths start
  width: 64
  depth: 3            # hidden layers
  activation: silu    # or gelu
  linear: true        # a learned term a(t) * x beside the network
  module: null        # FILE.py:NAME, which makes your own network (t, x) -> u
  kwargs: null        # its keywords
  lr: 0.003
