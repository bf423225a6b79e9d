# Neal's funnel: the first coordinate sets the scale of the others.
name: funnel
_target_: driftwork.problems.densities.funnel.Funnel
dim: 10
variance: 9.0  # of the first coordinate
