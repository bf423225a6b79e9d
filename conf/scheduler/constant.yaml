# One learning rate throughout.
name: constant
_target_: driftwork.training.optimisers.cosine
warmup: 0  # steps in which the rate rises to its full value
final: 1.0
