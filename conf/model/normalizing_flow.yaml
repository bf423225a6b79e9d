# @package _global_
# A normalizing flow by maximum likelihood: draws and exact densities in one pass.
steps: 20000            # the most; it stops early
model:
  name: normalizing_flow
  _target_: driftwork.methods.generative.normalizing_flow.NormalizingFlow
  _problem_: data
  architecture: spline  # or the affine ones: autoregressive, coupling
  transforms: 4
  transform: auto       # of the data, fitted to it; or none
  components: 64        # the most Gaussians in the mixture that the flow starts from; 0: no mixture
  module: null          # FILE.py:NAME, which makes your own flow
  kwargs: null          # its keywords: model.kwargs.NAME=VALUE
  width: 64
  batch_size: 512
  lr: 0.01
  patience: 200         # steps without a held-out gain, plus half of those so far; null: never stop early
