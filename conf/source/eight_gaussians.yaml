# Eight Gaussians on a circle, in 2-D.
name: eight_gaussians
_target_: driftwork.problems.data.sources.EightGaussians
rows: 20000
