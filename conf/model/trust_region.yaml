# @package _global_
# pis by log-variance on a buffer of paths, in stages that each stay near the last.
steps: 500
model:
  name: trust_region
  _target_: driftwork.methods.sampling.trust_region.TrustRegion
  _problem_: target
  radius: 0.1         # the most KL from one stage to the next, in nats
  buffer: 4096        # paths in a stage
  stage_steps: 50
  paths: 256          # in each update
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
