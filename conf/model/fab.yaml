# @package _global_
# A flow trained on annealed draws from where its weights are largest.
steps: 500
model:
  name: fab
  _target_: driftwork.methods.sampling.fab.FAB
  _problem_: target
  levels: 4             # of the annealing, with a MALA move at each
  architecture: spline  # or the affine ones: autoregressive, coupling
  transforms: 4
  width: 64
  batch_size: 256
  replay: 0.0           # the share of a batch that comes from the warm-up's draws
  whiten: true          # false: no warm-up, and a standard normal base
  module: null          # FILE.py:NAME, which makes your own network for each coupling layer
  kwargs: null          # its keywords
  lr: 0.001
