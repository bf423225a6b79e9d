seed: 0
steps: 1
out: run
checkpoint_every: null
log_every: 10
eval_draws: 10000
target:
  name: logistic
  path: /data/t.csv
  label: label
  ignore: null
  missing: drop
  decimal: null
  prior_std: 1.0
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
