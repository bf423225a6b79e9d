# @package _global_
# The Schrödinger system on a grid in 1-D or 2-D, for a reference process with drift.
steps: 3000         # the most iterations
model:
  name: grid_bridge
  _target_: driftwork.methods.transport.grid_bridge.GridBridge
  _problem_: source
  epsilon: null     # the noise variance over the whole time; null: half a column's variance
  drift: null       # FILE.py:NAME, a function from t and (n, d) to (n, d)
  cells: null       # along each axis; null: 512 in 1-D, and 64 in 2-D
  tolerance: 0.0001
