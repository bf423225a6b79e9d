# @package _global_
# Flow matching as published: the velocity of straight paths, at uniform times. Add data=.
defaults:
  - override /model: flow_matching
model:
  prediction: velocity
  stretch: 1.0
  transform: none
  components: 0
  lr: 0.001
  patience: null
