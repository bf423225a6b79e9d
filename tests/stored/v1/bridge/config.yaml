seed: 0
steps: null
out: bridge
checkpoint_every: null
log_every: 10
eval_draws: 10000
source:
  name: gaussian
  rows: 60
data:
  name: moons
  rows: 60
model:
  name: bridge
  epsilon: null
  components: null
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
