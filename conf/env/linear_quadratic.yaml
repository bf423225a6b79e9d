# Linear dynamics with a quadratic cost. Its soft-optimal policy and values are known.
name: linear_quadratic
_target_: driftwork.problems.environments.linear_quadratic.LinearQuadraticTask
dim: 2
noise: 0.3  # the standard deviation of each step's kick
time_limit: 20
