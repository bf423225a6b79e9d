# Your own terms, each as FILE.py:NAME: functional.potential= functional.dim=D.
name: python
_target_: driftwork.problems.functionals.PythonFunctional
dim: ???
potential: null    # V, from points (n, dim) to (n,)
interaction: null  # W, from differences x - y (n, dim) to (n,)
collective: null   # any further energy, from all the particles (n, dim) to one number
mobility: null     # m, from densities (n,) to (n,); null: the density itself
temperature: 1.0   # the weight of the entropy
mean: 0.0          # of the Gaussian that it starts from: one number, or a list
std: 1.0
horizon: 1.0       # the time for which it flows
