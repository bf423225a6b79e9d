# TensorBoard event files in the run's tensorboard/ folder.
name: tensorboard
_target_: driftwork.runs.trackers.TensorBoard
