seed: 0
steps: 4
out: pisc
checkpoint_every: null
log_every: 10
eval_draws: 500
system:
  name: linear_quadratic
  dim: 2
  noise: 0.5
  horizon: 1.0
  time_steps: 5
model:
  name: pisc
  loss: null
  paths: 192
  width: 4
  lr: 0.01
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
