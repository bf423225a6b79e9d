# @package _global_
# Denoising diffusion sampler: a steered Ornstein-Uhlenbeck process.
steps: 500
model:
  name: dds
  _target_: driftwork.methods.sampling.dds.DDS
  _problem_: target
  loss: log_variance  # or kl, which differentiates through the simulation
  paths: 256          # in each update
  time_steps: 48
  replay: 0.5         # the share of the paths that run backwards from the warm-up's draws
  score: true         # the target's score in the drift, under a learned gate; raw: as published
  total_noise: null   # the sum of the steps' variances, on a cosine schedule; null: a linear one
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
