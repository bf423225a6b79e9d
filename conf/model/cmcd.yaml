# @package _global_
# Controlled annealed Langevin dynamics, trained with resampling between pieces.
steps: 500
model:
  name: cmcd
  _target_: driftwork.methods.sampling.cmcd.CMCD
  _problem_: target
  pieces: 4           # 1: no resampling
  paths: 256          # in each update
  time_steps: 48
  step_size: null     # the variance of a step; null: as long as is stable, or 1 / time_steps with no warm-up
  whiten: true        # false: no warm-up
  sigma: 1.0          # the reference's standard deviation, in units of the warm-up's if there is one
  prior: null         # FILE.py:NAME of a torch distribution in which the paths start
  width: 64
  depth: 3            # hidden layers
  activation: silu    # or gelu
  linear: true        # a learned term a(t) * x beside the network
  module: null        # FILE.py:NAME, which makes your own network (t, x) -> u
  kwargs: null        # its keywords
  lr: 0.003
