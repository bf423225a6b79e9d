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
  width: 64
  lr: 0.003
