# A correlated Gaussian.
name: gaussian
_target_: driftwork.problems.densities.gaussians.Gaussian
dim: 4
mean: 1.0         # one number, or one for each coordinate
std: 2.0          # likewise
correlation: 0.7  # between neighbouring coordinates
