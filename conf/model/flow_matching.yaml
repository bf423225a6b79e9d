# @package _global_
# Flow matching: a learned ODE from noise to data, with densities.
steps: 20000           # the most; it stops early
model:
  name: flow_matching
  _target_: driftwork.methods.generative.flow_matching.FlowMatching
  _problem_: data
  interpolant: linear  # or trigonometric, or noisy
  coupling: independent  # or transport, which gives straighter paths and has no mixture
  prediction: v        # a rescaled correction to the mixture's field; or velocity, as published
  solver: midpoint     # the default of sample: euler, rk4, dopri5, ddim, multistep or sde
  transform: auto      # of the data, fitted to it; or none
  components: 64       # the most Gaussians in the mixture that the network starts from; 0: no mixture
  stretch: null        # training times are 1 - U^stretch; 1: uniform; null: by the data's finest scale
  network: auto        # mlp or unet; auto: a U-Net for images above 8 pixels
  module: null         # FILE.py:NAME, which makes your own network
  kwargs: null         # its keywords: model.kwargs.NAME=VALUE
  width: null          # null: 128 or 256 for an MLP, 32 for a U-Net
  depth: 3             # blocks of an MLP
  batch_size: null     # null: from 64 to 512, by the size of a row
  lr: 0.004
  patience: 300        # steps without a held-out gain, plus half of those so far; null: never stop early
