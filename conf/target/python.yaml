# Your own function: target.log_density=FILE.py:NAME target.dim=D.
name: python
_target_: driftwork.problems.densities.python.PythonDensity
dim: ???
log_density: null  # FILE.py:NAME, a function from (n, dim) to (n,)
energy: null       # instead of log_density; the density is exp(-energy / temperature)
temperature: 1.0   # kT, in the units of the energy: 2.494 for kJ/mol at 300 K
kwargs: null       # for the function, as in target.kwargs.stiffness=8
lower: null        # bounds: one number, or a list with null where there is none; an angle needs both
upper: null
names: null        # of the coordinates, for plots and CSV files
observables: null  # FILE.py:NAME, a function from (n, dim) to a dict of quantities to report
