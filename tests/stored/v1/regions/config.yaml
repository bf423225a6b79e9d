seed: 0
steps: 2
out: run
checkpoint_every: null
log_every: 10
eval_draws: 10000
data:
  name: file
  path: /data/regions.csv
  condition: null
  ignore: null
  weight: null
  categorical: null
  continuous: null
  held_out: 0.15
  group: true
  decimal: null
  header: null
  key: null
  size: null
  tokens: characters
  length: null
model:
  name: normalizing_flow
  architecture: spline
  transforms: 1
  components: 64
  width: 8
  batch_size: 512
  lr: 0.01
  patience: 200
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
