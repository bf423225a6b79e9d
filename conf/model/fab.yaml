# @package _global_
# A flow trained on annealed draws from where its weights are largest.
steps: 500
model:
  name: fab
  _target_: driftwork.methods.sampling.fab.FAB
  _problem_: target
  levels: 4        # of the annealing, with a MALA move at each
  transforms: 4
  width: 64
  batch_size: 256
  lr: 0.001
