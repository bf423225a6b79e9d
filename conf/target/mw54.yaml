# An even double well in each coordinate: 2^dim modes.
name: mw54
_target_: driftwork.problems.densities.wells.EvenWells
dim: 5
