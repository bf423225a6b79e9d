# @package _global_
# Twenty cold spins: plain MCMC keeps its sign, and annealing does not.
defaults:
  - override /model: ais
  - override /target: ising

steps: 100
target:
  figures: true
