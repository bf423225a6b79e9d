# Your own: system.factory=FILE.py:NAME.
name: python
_target_: driftwork.problems.systems.PythonSystem
factory: ???      # FILE.py:NAME, a driftwork.System or Driven, or a function that makes one
time_steps: null  # null: the system's own
protocol: null    # for a driftwork.Driven: a table with the column t and one for each knob
