seed: 0
steps: 50
out: simulated_annealing
checkpoint_every: null
log_every: 10
eval_draws: 10000
objective:
  name: rastrigin
  dim: 2
model:
  name: simulated_annealing
  starts: 8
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
