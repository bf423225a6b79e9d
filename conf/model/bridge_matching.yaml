# @package _global_
# A neural Schrödinger bridge, by iterated bridge matching.
steps: 6000         # the most; the pairs are made again every 200
model:
  name: bridge_matching
  _target_: driftwork.methods.transport.bridge_matching.BridgeMatching
  _problem_: source
  epsilon: null     # the noise variance over the whole time; null: a tenth of a column's variance
  start: bridge     # the first pairs are those of model=bridge; or independent
  gaussian: true    # add the networks to the drift of the bridge between two Gaussians
  tolerance: 0.015  # stop once a round moves the ends by less than this many standard deviations
  time_steps: 48
  width: 96
  batch_size: 256
  lr: 0.002
  module: null      # FILE.py:NAME, which makes your own network from (t, x) to the drift
  kwargs: null      # its keywords
