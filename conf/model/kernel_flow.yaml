# @package _global_
# Particles that follow the score, less that of their own density.
steps: 500
model:
  name: kernel_flow
  _target_: driftwork.methods.variational.kernel.SmoothedFlow
  _problem_: target
  _demo_: mixture
  particles: 256
  bandwidth: null  # h of exp(-distance² / h), in whitened coordinates; null: twice the median distance², with the smoothing undone
  lr: 0.1
