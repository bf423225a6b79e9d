# @package _global_
# Variational inference with one Gaussian or several, by the Bures-Wasserstein flow.
steps: 200
model:
  name: gaussian_vi
  _target_: driftwork.methods.variational.gaussian.GaussianVI
  _problem_: target
  covariance: full  # or diagonal
  components: 1
  batch_size: 256   # draws of each component in a step; at least four for each dimension
