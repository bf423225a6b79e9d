# Spins of ±1, fully connected or on a square lattice.
name: ising
_target_: driftwork.problems.densities.ising.Ising
_model_: smc
dim: 20         # spins
beta: 2.0
field: 0.0
lattice: false  # true: neighbours on a torus, and dim is a square
figures: false  # also plot plain chains beside annealed ones
