# @package _global_
# Annealed importance sampling, with thermodynamic integration on the same chains.
steps: null         # levels; null: from 16 to 400, by how far the target is from the reference
model:
  name: ais
  _target_: driftwork.methods.sampling.ais.AIS
  _problem_: target
  particles: null   # null: 2048, or 16384 for spins
  kernel: hmc       # or mala
  moves: 2          # HMC moves a level (four times as many for MALA)
  prior: null       # FILE.py:NAME of a torch distribution to start from, in place of the warm-up
