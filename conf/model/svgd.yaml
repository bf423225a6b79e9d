# @package _global_
# Stein variational gradient descent.
steps: 500
model:
  name: svgd
  _target_: driftwork.methods.variational.kernel.SVGD
  _problem_: target
  _demo_: mixture
  particles: 256
  bandwidth: null  # h of exp(-distance² / h), in whitened coordinates; null: twice the median distance²
  lr: 0.1
