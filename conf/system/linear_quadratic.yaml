# A linear system with quadratic rewards. Riccati's equation gives its exact control.
name: linear_quadratic
_target_: driftwork.problems.systems.LinearQuadratic
dim: 10
noise: 0.5
horizon: 1.0
time_steps: 100
