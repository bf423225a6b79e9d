seed: 0
steps: 60
out: flow_matching
checkpoint_every: null
log_every: 10
eval_draws: 100
data:
  name: checkerboard
  rows: 2000
model:
  name: flow_matching
  interpolant: linear
  coupling: independent
  solver: midpoint
  components: 1
  network: auto
  module: null
  width: 16
  depth: 1
  batch_size: null
  lr: 0.004
  patience: null
hardware:
  name: auto
  precision: auto
  threads: null
  devices: 1
  nodes: 1
  compile: false
logger:
  name: csv
