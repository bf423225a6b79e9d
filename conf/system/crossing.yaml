# The double well with so little noise that crossing it is rare.
name: crossing
_target_: driftwork.problems.systems.DoubleWell
_model_: rare_event
barrier: 1.0
noise: 0.14
horizon: 2.0
time_steps: 100
