# @package _global_
# Descent on the local entropy, while its smoothing shrinks.
steps: 300
model:
  name: smoothing
  _target_: driftwork.methods.minimising.search.Smoothing
  _problem_: objective
  starts: 16
  samples: 512  # for each run and step
