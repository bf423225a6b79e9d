seed: 0
steps: 500
out: smc
checkpoint_every: null
log_every: 10
eval_draws: 10000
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
  name: smc
  particles: 256
  islands: 8
  ess: 0.85
  kernel: hmc
  moves: 10
hardware:
  name: auto
  precision: auto
  threads: null
  devices: 1
  nodes: 1
  compile: false
logger:
  name: csv
