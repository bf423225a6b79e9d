# @package _global_
# The best control with no noise, and its costates.
steps: 200    # the most iterations
model:
  name: pontryagin
  _target_: driftwork.methods.control.pontryagin.Pontryagin
  _problem_: system
  starts: 48  # random controls, which are all refined, with 16 from a global search
