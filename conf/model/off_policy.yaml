# @package _global_
# pis by log-variance, also on paths back from a buffer that MCMC improves.
steps: 500
model:
  name: off_policy
  _target_: driftwork.methods.sampling.off_policy.OffPolicyLogVariance
  _problem_: target
  paths: 256          # in each update; half are from the buffer
  time_steps: null    # null: from 24 to 160, by how narrow the target's modes are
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
