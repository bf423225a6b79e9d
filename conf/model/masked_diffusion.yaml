# @package _global_
# Masked diffusion on sequences of tokens: lines of text, or an integer array.
steps: 20000        # the most; it stops early
model:
  name: masked_diffusion
  _target_: driftwork.methods.generative.masked_diffusion.MaskedDiffusion
  _problem_: data
  _demo_: markov
  module: null      # FILE.py:NAME, which makes your own network
  kwargs: null      # its keywords: model.kwargs.NAME=VALUE
  width: 64
  depth: 2          # transformer blocks
  batch_size: null  # null: about 2,048 tokens
  lr: 0.005
  patience: 300     # steps without a held-out gain, plus half of those so far; null: never stop early
