# Your own function: objective.function=FILE.py:NAME, with its dimension and its box.
name: python
_target_: driftwork.problems.objectives.PythonObjective
function: ???  # FILE.py:NAME, from (n, dim) to (n,)
dim: ???
lower: ???     # one number, or a list
upper: ???
