seed: 0
steps: 30
out: pis
checkpoint_every: null
log_every: 10
eval_draws: 2000
target:
  name: mixture
  means:
  - - -4.0
    - -1.0
  - - 3.0
    - 2.0
  - - 1.0
    - -5.0
  std:
  - 1.0
  - 0.4
  - 0.7
  weights:
  - 0.5
  - 0.3
  - 0.2
model:
  name: pis
  loss: log_variance
  paths: 32
  time_steps: 8
  replay: 0.5
  score: null
  whiten: true
  width: 8
  depth: 3
  activation: silu
  linear: true
  lr: 0.003
hardware:
  name: auto
  precision: auto
  threads: null
  devices: 1
  nodes: 1
  compile: false
logger:
  name: csv
