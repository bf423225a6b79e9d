# @package _global_
# Soft Q-learning on a table.
steps: 200000           # in the environment
log_every: 1000
eval_draws: 100         # test episodes
model:
  name: soft_q_learning
  _target_: driftwork.methods.agents.tabular.QLearning
  _problem_: env
  _demo_: warehouse
  temperature: 0.001    # in the units of the reward
  epsilon: 0.1          # the least share of uniform actions
  halving: 20.0         # the visits after which a value's step size has halved
  discount: 0.99
  envs: 16              # copies of the environment, stepped in turn
  eval_every: null      # steps between scorings; null: as many as a scoring takes, and at least 500
  eval_episodes: 10     # in each scoring
