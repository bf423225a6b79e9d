defaults:
  - _self_
  - target: null
  - source: null
  - data: null
  - env: null
  - functional: null
  - system: null
  - objective: null
  - model: null
  - optimizer: null
  - scheduler: null
  - callbacks: null
  - trainer: default
  - hardware: auto
  - logger: csv
  - experiment: null

seed: 0
steps: null             # updates, environment steps or a solver's iterations; each model has a default
init: null              # a run whose weights this one starts from
out: null               # the run folder; by default a new one under runs/
checkpoint_every: null  # steps between checkpoints; one is also saved every minute
log_every: 10           # steps between rows of metrics.csv
eval_draws: 10000       # the most fresh draws, or episodes, on which a model is scored
