# Half a cosine, from the full learning rate to zero at the planned steps.
name: cosine
_target_: driftwork.training.optimisers.cosine
warmup: 0   # steps in which the rate rises to its full value
final: 0.0  # the share of it that is left at the end
