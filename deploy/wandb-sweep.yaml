# wandb sweep deploy/wandb-sweep.yaml, and then `wandb agent` with the id that it prints.
project: driftwork
method: bayes
run_cap: 30
metric:
  name: elbo  # any number in summary.json
  goal: maximize
parameters:
  model:
    value: pis
  target:
    value: funnel
  model.lr:
    distribution: log_uniform_values
    min: 0.0003
    max: 0.03
  model.width:
    values: [32, 64, 128]
command:
  - driftwork
  - train
  - logger=wandb
  # A run that is preempted and handed out again finds its own folder.
  - out=runs/wandb/${oc.env:WANDB_RUN_ID}
  - ${args_no_hyphens}
