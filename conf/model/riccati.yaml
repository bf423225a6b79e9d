# @package _global_
# The exact control of a linear system with quadratic rewards.
eval_draws: 2000  # paths, which only check the answer
model:
  name: riccati
  _target_: driftwork.methods.control.riccati.RiccatiControl
  _problem_: system
  _demo_: linear_quadratic
