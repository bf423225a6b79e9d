# @package _global_
# Many Markov chains with R-hat and ESS. It gives no log Z.
steps: 2000         # moves of each chain after the warm-up
model:
  name: mcmc
  _target_: driftwork.methods.sampling.mcmc.MCMC
  _problem_: target
  chains: 64
  warmup: 200       # moves that tune the step size
  kernel: hmc       # mala, or langevin: no Metropolis step, and so slightly biased
