# @package _global_
# One-step draws from a trained run (model.teacher=DIR), by consistency distillation.
steps: 20000        # the most; it stops early
model:
  name: consistency
  _target_: driftwork.methods.generative.one_step.Consistency
  _problem_: data
  _demo_: teacher
  teacher: ???      # a run of flow_matching or diffusion
  paths: null       # of the teacher's ODE; null: from 4,096 to 65,536, by the size of a row
  network: auto     # mlp or unet; auto: a U-Net for images above 8 pixels
  module: null      # FILE.py:NAME, which makes your own network
  kwargs: null      # its keywords: model.kwargs.NAME=VALUE
  width: null       # null: 128 or 256 for an MLP, 32 for a U-Net
  depth: 4          # blocks of an MLP
  batch_size: null  # null: from 64 to 512, by the size of a row
  lr: 0.004
  patience: 300     # steps without a held-out gain, plus half of those so far; null: never stop early
