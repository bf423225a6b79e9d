# A bowl with a well at each whole number.
name: rastrigin
_target_: driftwork.problems.objectives.Rastrigin
dim: 5
