# @package _global_
# pis by log-variance, also on paths back from a buffer that MCMC improves.
steps: 500
model:
  name: off_policy
  _target_: driftwork.methods.sampling.off_policy.OffPolicyLogVariance
  _problem_: target
  paths: 256          # in each update; half are from the buffer
  time_steps: null    # null: from 24 to 160, by how narrow the target's modes are
  width: 64
  lr: 0.003
