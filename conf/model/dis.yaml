# @package _global_
# Time-reversed diffusion sampler: a chain matched to the reversal of the target's noising.
steps: 500
model:
  name: dis
  _target_: driftwork.methods.sampling.dds.DIS
  _problem_: target
  loss: log_variance  # or kl, which differentiates through the simulation
  paths: 256          # in each update
  time_steps: 48
  replay: 0.5         # the share of the paths that run backwards from the warm-up's draws
  score: true         # the target's score in the drift, under a learned gate
  beta_min: 0.05      # the rate of noising at the target
  beta_max: 10.0      # and at the start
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
