# @package _global_
# Sequential Monte Carlo with adaptive tempering: log Z and draws in seconds.
steps: 500          # the most stages allowed; it takes as few as it can
model:
  name: smc
  _target_: driftwork.methods.sampling.smc.SMC
  _problem_: target
  particles: 8192
  islands: 32       # independent groups, whose spread gives the error of log Z
  ess: 0.85         # the share of the effective sample that each stage keeps
  kernel: hmc       # or mala
  moves: 10         # the most HMC moves a stage (six times as many for MALA)
  prior: null       # FILE.py:NAME of a torch distribution to start from, in place of the warm-up
