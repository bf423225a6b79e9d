# @package _global_
# Many Markov chains with R-hat and ESS. It gives no log Z.
steps: 500          # moves of each chain after the warm-up
model:
  name: mcmc
  _target_: driftwork.methods.sampling.mcmc.MCMC
  _problem_: target
  chains: 128
  warmup: 100       # moves that tune the step size
  kernel: hmc       # mala, or langevin: no Metropolis step, and so slightly biased
  jumps: true       # before each move, propose a draw of the warm-up's mixture; not for langevin or spins
