# Entropy-SGD, in place of a learned model's own optimiser.
name: entropy_sgd
_target_: driftwork.nn.entropy_sgd.EntropySGD
lr: 0.1             # of the Langevin steps; it takes the place of model.lr
gamma: 10.0         # the width of the smoothing
scoping: 0.001      # the share by which it shrinks at each move of the centre
inner_steps: 10
temperature: 1.0e-8
rate: 1.0
momentum: 0.5
seed: 0
