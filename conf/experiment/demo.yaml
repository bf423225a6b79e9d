# @package _global_
# A path-integral sampler for the posterior of a logistic regression on the breast cancer data.
defaults:
  - override /model: pis
  - override /target: logistic
