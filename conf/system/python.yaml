# Your own: system.factory=FILE.py:NAME.
name: python
_target_: driftwork.problems.systems.PythonSystem
factory: ???      # FILE.py:NAME, a driftwork.System or a function that makes one
time_steps: null  # null: the system's own
