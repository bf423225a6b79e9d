seed: 0
steps: 4
out: distill
checkpoint_every: null
log_every: 10
eval_draws: 500
target:
  name: gaussian
  dim: 2
  mean: 1.0
  std: 2.0
  correlation: 0.7
model:
  name: distill
  tolerance: 0.0
  trial_steps: 0
  width: 4
  components: null
  batch_size: null
  lr: 0.004
  time_steps: 64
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
