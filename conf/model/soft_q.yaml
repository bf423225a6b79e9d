# @package _global_
# Soft Q-learning with a network, for discrete actions; DQN at model.temperature=0.
steps: 50000            # in the environment
log_every: 100
eval_draws: 100         # test episodes
model:
  name: soft_q
  _target_: driftwork.methods.agents.soft_q.SoftQ
  _problem_: env
  _demo_: warehouse
  epsilon: 0.05         # the least share of uniform actions
  temperature: null     # in the units of the reward; null: tuned to reach the entropy
  entropy: null         # as a share of the most; null: 0.4
  centre_entropy: true  # a tuned temperature rewards only the entropy above that goal
  n_step: null          # steps in a return; null: 3, then 2, and 1 after 8,000 updates
  holds: 0.7            # the share of one episode in four that repeats large actions, after 3 warm-ups
  warmup: null          # random steps; null: 200 an entry of observation and action, up to 10,000
  updates: 0.5          # for each step
  batch_size: 128
  buffer: null          # steps kept; null: a million, or as many as fit in 1 GB
  width: 128
  depth: 2
  layer_norm: true      # in the critics
  module: null          # FILE.py:NAME, which makes your own networks from (inputs, outputs)
  kwargs: null          # its keywords
  normalise: true       # observations and returns
  average: true         # score and export a running average of the policy's weights
  lr: 0.002
  lr_decay: 2000        # it falls as 1 / sqrt(1 + updates / this); null: constant
  target_rate: 0.02
  discount: 0.99
  envs: 4               # copies of the environment, stepped in turn
  eval_every: null      # steps between scorings; null: as many as a scoring takes, and at least 500
  eval_episodes: 10     # in each scoring
