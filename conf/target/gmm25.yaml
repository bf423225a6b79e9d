# 25 narrow Gaussians on a grid in the plane.
name: gmm25
_target_: driftwork.problems.densities.gaussians.GMM25
