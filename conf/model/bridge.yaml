# @package _global_
# A Schrödinger bridge in seconds, which moves new points in either direction.
model:
  name: bridge
  _target_: driftwork.methods.transport.bridge.Bridge
  _problem_: source
  epsilon: null     # the noise variance over the whole time; null: a tenth of a column's variance
  components: null  # of the mixture potential; null: as held-out points prefer, up to 128
