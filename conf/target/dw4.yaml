# Four particles in the plane, with a double well between each pair.
name: dw4
_target_: driftwork.problems.densities.particles.DoubleWells
count: 4
space: 2
temperature: 1.0
