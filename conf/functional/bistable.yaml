# A double well along each axis, and particles that attract each other.
name: bistable
_target_: driftwork.problems.functionals.Bistable
dim: 2
attraction: 0.5
temperature: 0.4
mean: 0.1
std: 0.3
horizon: 2.0
