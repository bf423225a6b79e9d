# @package _global_
# The value and the control at the start, with error bars, from paths with no control.
model:
  name: feynman_kac
  _target_: driftwork.methods.control.feynman_kac.FeynmanKac
  _problem_: system
  paths: 100000
