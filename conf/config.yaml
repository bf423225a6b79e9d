defaults:
  - _self_
  - target: null
  - data: null
  - model: null
  - hardware: auto
  - logger: csv
  - experiment: null

seed: 0
steps: null             # updates, or a solver's iterations; each model sets its own default
out: null               # the run folder; by default a new one under runs/
checkpoint_every: null  # steps between checkpoints; one is also saved every minute
log_every: 10           # steps between rows of metrics.csv
eval_draws: 10000       # the most fresh draws on which a learned model is scored
