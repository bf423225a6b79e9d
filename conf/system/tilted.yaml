# A double well that a force pulls over.
name: tilted
_target_: driftwork.problems.driven.Tilted
_model_: switching
barrier: 2.0
force: 3.0      # at the end; it starts at minus half of that
duration: 2.0
time_steps: 600
protocol: null  # a table with the columns t and force; null: a straight line
