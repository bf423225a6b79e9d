"""The shared mathematics: weights, MCMC kernels, annealing and SDE integration."""
