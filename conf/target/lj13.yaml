# A droplet of thirteen Lennard-Jones particles.
name: lj13
_target_: driftwork.problems.densities.particles.LennardJones
count: 13
space: 3
temperature: 1.0
