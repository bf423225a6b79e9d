# @package _global_
# Anneal, then distil: a network that gives independent draws with exact importance weights.
steps: 2500         # the most; it stops early
model:
  name: distill
  _target_: driftwork.methods.sampling.distill.sampler.Distill
  _problem_: target
  tolerance: 0.005  # nats: stop once a third of the steps gains less than this; 0: never stop early
  trial_steps: 96   # for each choice of coordinates; 0: a region for each of the warm-up's components
  width: null       # null: 64 up to 16 dimensions, and 128 above; 32 for particles
  components: null  # Gaussians in each coordinate's conditional; null: 5, or 3 above 32 dimensions
  batch_size: null  # null: 512 up to 16 dimensions, and 256 above and for particles
  lr: 0.004
  time_steps: 64    # for particles: the steps of a draw; more cost time, and make weights more even
  module: null      # FILE.py:NAME, which makes your own hidden layers
  kwargs: null      # its keywords
