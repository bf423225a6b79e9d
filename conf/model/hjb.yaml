# @package _global_
# The value function and the control on a grid, in one to three dimensions.
model:
  name: hjb
  _target_: driftwork.methods.control.hjb.HJB
  _problem_: system
  cells: null  # along each axis; null: 1024 in 1-D; 192 in 2-D, or 320 under a limit; 40 in 3-D
