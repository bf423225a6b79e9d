seed: 0
steps: null
out: switching
checkpoint_every: null
log_every: 10
eval_draws: 10000
system:
  name: trap
  distance: 3.0
  stiffness: 1.0
  duration: 2.0
  time_steps: 10
  protocol: null
model:
  name: switching
  paths: 100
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
