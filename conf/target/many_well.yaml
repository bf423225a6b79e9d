# Pairs of a tilted double well and a Gaussian: 2^(dim/2) modes.
name: many_well
_target_: driftwork.problems.densities.wells.ManyWell
dim: 32
