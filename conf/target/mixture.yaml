# Round Gaussians with the means, widths and weights that you give.
name: mixture
_target_: driftwork.problems.densities.gaussians.GaussianMixture
means: [[-4.0, -1.0], [3.0, 2.0], [1.0, -5.0]]
std: [1.0, 0.4, 0.7]      # one number, or one for each component
weights: [0.5, 0.3, 0.2]  # likewise; they need not sum to one
