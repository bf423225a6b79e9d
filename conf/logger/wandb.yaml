# Weights & Biases; offline unless you are logged in.
name: wandb
_target_: driftwork.runs.wandb_tracker.Wandb
project: driftwork
entity: null
group: null  # a sweep sets it to the name of its folder
