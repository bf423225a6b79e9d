# @package _global_
# Diffusion as published: the noise of a DDPM, at uniform times, and DDIM to draw. Add data=.
defaults:
  - override /model: diffusion
model:
  schedule: ddpm
  prediction: noise
  stretch: 1.0
  solver: ddim
  transform: none
  components: 0
  lr: 0.001
  patience: null
