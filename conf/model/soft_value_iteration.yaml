# @package _global_
# The exact soft values of a finite environment that publishes its rules.
steps: 100000           # the most sweeps
eval_draws: 100         # test episodes
model:
  name: soft_value_iteration
  _target_: driftwork.methods.agents.value_iteration.SoftValueIteration
  _problem_: env
  _demo_: warehouse
  temperature: 0.001    # in the units of the reward; 0 gives plain value iteration
  discount: 0.99
