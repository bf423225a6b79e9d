# Lightning's EarlyStopping, on a column of metrics.csv. An epoch is 100 updates, or ends when an agent is scored.
name: early_stopping
_target_: driftwork.training.callbacks.early_stopping
monitor: loss
mode: min       # or max
patience: 3     # epochs
min_delta: 0.0
