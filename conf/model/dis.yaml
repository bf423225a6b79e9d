# @package _global_
# Time-reversed diffusion sampler: a chain matched to the reversal of the target's noising.
steps: 500
model:
  name: dis
  _target_: driftwork.methods.sampling.dis.DIS
  _problem_: target
  paths: 256          # in each update
  time_steps: 48
  replay: 0.5         # the share of the paths that run backwards from the warm-up's draws
  width: 64
  lr: 0.003
