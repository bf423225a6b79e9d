# 40 Gaussians scattered over (-40, 40)^dim.
name: gmm40
_target_: driftwork.problems.densities.gaussians.GMM40
dim: 2
