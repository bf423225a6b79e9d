# @package _global_
# A learned feedback control, and the value with an error bar.
steps: 600
model:
  name: pisc
  _target_: driftwork.methods.control.pisc.PISC
  _problem_: system
  loss: null       # log_variance, kl, cross_entropy or adjoint; null: the first, or kl under a limit
  paths: 192
  width: 48
  lr: 0.01
  module: null     # FILE.py:NAME, which makes your own network from (t, x) to u
  kwargs: null     # its keywords
