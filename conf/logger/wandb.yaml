# Weights & Biases; offline unless you are logged in.
name: wandb
_target_: driftwork.runs.trackers.Wandb
project: driftwork
entity: null
