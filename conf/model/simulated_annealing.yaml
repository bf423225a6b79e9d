# @package _global_
# Metropolis's chains, while the temperature falls.
steps: 10000
model:
  name: simulated_annealing
  _target_: driftwork.methods.minimising.search.SimulatedAnnealing
  _problem_: objective
  starts: 128
