# @package _global_
# The default sampler, on the posterior of a logistic regression on the breast cancer data.
defaults:
  - override /model: distill
  - override /target: logistic
steps: 500
