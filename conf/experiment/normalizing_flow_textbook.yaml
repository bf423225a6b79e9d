# @package _global_
# Affine couplings, as in Real NVP, on a standard normal base. Add data=.
defaults:
  - override /model: normalizing_flow
model:
  architecture: coupling
  transforms: 8
  transform: none
  components: 0
  lr: 0.001
  patience: null
