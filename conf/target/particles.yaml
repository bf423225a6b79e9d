# Your own identical particles: target.energy=FILE.py:NAME target.count=N.
name: particles
_target_: driftwork.problems.densities.particles.PythonParticles
energy: ???       # FILE.py:NAME, a function from positions (n, count, space) to (n,)
count: ???
space: 3
temperature: 1.0  # the density is exp(-energy / temperature)
