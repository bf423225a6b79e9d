# Adam with decoupled weight decay.
name: adamw
_target_: driftwork.training.optimisers.adamw
lr: null  # null: model.lr
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.01
