# @package _global_
# An event's probability and its conditioned paths, by Doob's h-transform on a grid.
model:
  name: doob
  _target_: driftwork.methods.control.hjb.Doob
  _problem_: system
  _demo_: crossing
  cells: null  # along each axis; null: 1024, 192 or 40, by the dimension
