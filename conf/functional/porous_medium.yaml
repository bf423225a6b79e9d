# Diffusion whose mobility is a power of the density, and so has a front.
name: porous_medium
_target_: driftwork.problems.functionals.PorousMedium
dim: 1
power: 2.0
std: 0.3
horizon: 2.0
