seed: 0
steps: 1
out: run
checkpoint_every: null
log_every: 10
eval_draws: 10000
target:
  name: python
  dim: 1
  log_density: <a function given from Python>
  energy: null
  temperature: 1.0
  kwargs: null
  lower: null
  upper: null
  names: null
  observables: null
model:
  name: importance
  particles: 256
  kernel: hmc
  moves: 0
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
