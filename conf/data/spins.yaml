# Ten binary columns from a known pairwise model.
name: spins
_target_: driftwork.problems.data.sources.Spins
_model_: pairwise
rows: 20000
