seed: 0
steps: 100
out: sac
checkpoint_every: null
log_every: 100
eval_draws: 3
env:
  name: pendulum
  gravity: 10.0
model:
  name: sac
  temperature: null
  entropy: null
  centre_entropy: true
  n_step: null
  holds: 0.7
  warmup: 20
  updates: 0.5
  batch_size: 128
  buffer: null
  width: 8
  depth: 2
  layer_norm: true
  normalise: true
  average: true
  lr: 0.002
  lr_decay: 2000
  target_rate: 0.02
  twins: auto
  actor_every: 2
  temperature_start: null
  temperature_lr: 0.02
  discount: 0.99
  envs: 4
  eval_every: null
  eval_episodes: 10
hardware:
  name: auto
  precision: auto
  threads: null
  devices: 1
  nodes: 1
  compile: false
logger:
  name: csv
