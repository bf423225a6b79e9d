# Your own function: target.log_density=FILE.py:NAME target.dim=D.
name: python
_target_: driftwork.problems.densities.python.PythonDensity
dim: ???
log_density: null  # FILE.py:NAME, a function from (n, dim) to (n,)
energy: null       # instead of log_density; the density is exp(-energy / temperature)
temperature: 1.0
lower: null        # bounds: one number, or a list with null where there is none
upper: null
names: null        # of the coordinates, for plots and CSV files
observables: null  # FILE.py:NAME, a function from (n, dim) to a dict of quantities to report
