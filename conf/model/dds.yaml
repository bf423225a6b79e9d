# @package _global_
# Denoising diffusion sampler: a steered Ornstein-Uhlenbeck process.
steps: 500
model:
  name: dds
  _target_: driftwork.methods.sampling.dds.DDS
  _problem_: target
  loss: log_variance  # or kl, which differentiates through the simulation
  paths: 256          # in each update
  time_steps: 48
  replay: 0.5         # the share of the paths that run backwards from the warm-up's draws
  width: 64
  lr: 0.003
