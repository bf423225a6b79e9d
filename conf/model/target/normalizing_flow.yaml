# @package _global_
# A normalizing flow by reverse KL: independent draws with exact importance weights.
steps: 600
model:
  name: normalizing_flow
  _target_: driftwork.methods.sampling.flow.FlowSampler
  _problem_: target
  architecture: spline  # or the affine ones: autoregressive, coupling
  transforms: 4
  width: 64
  batch_size: 256
  replay: 0.125         # the share of a batch that comes from the warm-up's draws; 0: reverse KL alone
  whiten: true          # false: no warm-up, no replay, and a standard normal base
  module: null          # FILE.py:NAME, which makes your own network for each coupling layer
  kwargs: null          # its keywords
  lr: 0.003
