# @package _global_
# Soft actor-critic, for continuous or discrete actions.
steps: 50000            # in the environment
log_every: 100
eval_draws: 100         # test episodes
model:
  name: sac
  _target_: driftwork.methods.agents.sac.SAC
  _problem_: env
  temperature: null     # in the units of the reward; null: tuned to reach the entropy
  entropy: null         # null: -0.5 nats for each entry of an action, or 0.4 of the most for choices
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
  twins: auto           # min or mean; auto: min for continuous actions once an episode terminates
  actor_every: 2        # updates of the critics for each of the actor
  temperature_start: null  # as a share of the return's scale; null: 0.01, or 0.5 for choices
  temperature_lr: 0.02  # of a tuned temperature
  discount: 0.99
  envs: 4               # copies of the environment, stepped in turn
  eval_every: null      # steps between scorings; null: as many as a scoring takes, and at least 500
  eval_episodes: 10     # in each scoring
