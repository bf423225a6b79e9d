# Stochastic gradient descent with momentum.
name: sgd
_target_: driftwork.training.optimisers.sgd
lr: null  # null: model.lr
momentum: 0.9
weight_decay: 0.0
