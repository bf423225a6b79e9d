seed: 0
steps: null
out: pairwise
checkpoint_every: null
log_every: 10
eval_draws: 10000
data:
  name: spins
  rows: 200
model:
  name: pairwise
  prior_std: 2.0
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
