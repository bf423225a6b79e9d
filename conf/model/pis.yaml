# @package _global_
# Path-integral sampler: a learned SDE that gives independent draws with exact importance weights.
steps: 500
model:
  name: pis
  _target_: driftwork.methods.sampling.pis.PIS
  _problem_: target
  loss: log_variance  # or kl, which differentiates through the simulation
  paths: 256          # in each update
  time_steps: null    # null: from 24 to 160, by how narrow the target's modes are
  replay: 0.5         # the share of the paths that run backwards from the warm-up's draws
  score: null         # the target's score in the drift; null: where the warm-up's fit is coarse
  whiten: true        # false: no warm-up, no replay, an even time grid and a standard normal start
  width: 64
  depth: 3            # hidden layers
  activation: silu    # or gelu
  linear: true        # a learned term a(t) * x beside the network
  lr: 0.003
