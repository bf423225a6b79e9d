# @package _global_
# Proximal steps of a free energy: on a grid in 1-D and 2-D, and by learned maps above.
steps: null       # null: 100 on a grid, and 40 with particles
model:
  name: jko
  _target_: driftwork.methods.gradient_flows.jko.JKO
  _problem_: functional
  space: auto     # grid or particles; auto: a grid up to two dimensions
  cells: null     # along each axis; null: 512 in 1-D, and 80 in 2-D
  lower: null     # reflecting walls: one number or a list; null: the grid is as wide as the flow needs
  upper: null
  particles: 2048
  module: null    # FILE.py:NAME, which makes your own network for the maps of particles
  kwargs: null    # its keywords
