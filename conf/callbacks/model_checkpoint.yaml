# Lightning's ModelCheckpoint: earlier checkpoints too, under the run's lightning/ folder.
name: model_checkpoint
_target_: driftwork.training.callbacks.model_checkpoint
every_n_train_steps: 1000
