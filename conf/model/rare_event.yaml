# @package _global_
# The probability of a rare event and its paths, by a learned control and reweighting.
steps: 600
model:
  name: rare_event
  _target_: driftwork.methods.control.rare_event.RareEvent
  _problem_: system
  _demo_: crossing
  paths: 256
  width: 48
  lr: 0.01
  module: null     # FILE.py:NAME, which makes your own network from (t, x) to u
  kwargs: null     # its keywords
