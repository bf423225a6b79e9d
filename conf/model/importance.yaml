# @package _global_
# Importance sampling from the mixture that the warm-up fits: AIS with one level and no moves.
steps: 1
model:
  name: importance
  _target_: driftwork.methods.sampling.ais.AIS
  _problem_: target
  particles: 65536
  kernel: hmc       # moves the resampled draws of `sample`
  moves: 0
  prior: null       # FILE.py:NAME of a torch distribution to start from, in place of the warm-up
