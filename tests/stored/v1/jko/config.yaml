seed: 0
steps: 4
out: jko
checkpoint_every: null
log_every: 10
eval_draws: 10000
functional:
  name: ornstein_uhlenbeck
  dim: 1
  stiffness: 1.0
  attraction: 0.0
  temperature: 1.0
  mean: 2.0
  std: 0.5
  horizon: 2.0
model:
  name: jko
  space: auto
  cells: 32
  lower: null
  upper: null
  particles: 2048
hardware:
  name: auto
  precision: auto
  threads: null
  devices: 1
  nodes: 1
  compile: false
  graphs: false
logger:
  name: csv
