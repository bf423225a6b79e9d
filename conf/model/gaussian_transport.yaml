# @package _global_
# Bures's linear map, between the Gaussians that have the two sets' moments.
model:
  name: gaussian_transport
  _target_: driftwork.methods.transport.exact.GaussianTransport
  _problem_: source
