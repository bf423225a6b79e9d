# From one well of a double well to the other.
name: double_well
_target_: driftwork.problems.systems.DoubleWell
barrier: 1.0
noise: 0.8
horizon: 1.5
time_steps: 100
