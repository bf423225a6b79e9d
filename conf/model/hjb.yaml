# @package _global_
# The value function and the control on a grid, in one to three dimensions.
model:
  name: hjb
  _target_: driftwork.methods.control.hjb.HJB
  _problem_: system
  cells: null  # along each axis; null: 1024, 192 or 40, by the dimension
